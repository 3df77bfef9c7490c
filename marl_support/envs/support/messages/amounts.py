"""Finds the sums of money that a clause names, as people write them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from price_parser import Price

from marl_support.envs.support.messages.tokenization import build_word_set

_CURRENCIES = {
    word: code
    for code, words in {
        "INR": "₹ rs inr rupee rupees rupaye rupay rupaya rupaiye rupiya rupae ru",
        "USD": "$ usd dollar dollars bucks",
        "EUR": "€ eur euro euros",
        "GBP": "£ gbp pound pounds",
        "JPY": "¥ jpy yen",
    }.items()
    for word in words.split()
}
_ENGLISH_UNITS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_ENGLISH_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_HINDI_UNITS = "ek do teen char paanch chhe saat aath nau das"
_NUMBER_WORDS = (
    {word: value for value, word in enumerate(_ENGLISH_UNITS.split())}
    | {word: 10 * value for value, word in enumerate(_ENGLISH_TENS.split(), 2)}
    | {word: value for value, word in enumerate(_HINDI_UNITS.split(), 1)}
    | {"tin": 3, "chaar": 4, "panch": 5, "bees": 20, "pachas": 50, "pachaas": 50}
)
_MULTIPLIERS = {
    word: value
    for value, words in {
        100: "hundred sau",
        1_000: "thousand k grand hazaar hazar hajar",
        100_000: "lakh lakhs lac lacs",
        1_000_000: "million",
        10_000_000: "crore crores cr karod",
    }.items()
    for word in words.split()
}
_MINOR_UNITS = frozenset({"paise", "paisa", "cents", "pence"})
_UNITS = build_word_set(
    "% percent day days business working hour hours hrs minute minutes mins week weeks month months year "
    "years din dino dinon ghante am pm st nd rd th times x items points miles gb mb kg digit digits"
)
_IDENTIFIER_WORDS = build_word_set(
    "# order id ref reference number no ticket case code ending in on by until since call at tracking "
    "invoice transaction utr error flight room seat booking january february march april may june july "
    "august september october november december"
)
_BARE_MINIMUM = 32
"""A smaller number with no currency is taken for a count or a date."""
_FRACTIONS = {"half": 0.5, "aadha": 0.5, "aadhe": 0.5, "double": 2, "twice": 2, "dugna": 2, "triple": 3}
_FRACTION_OBJECTS = build_word_set("of the your what that it back refund amount paisa paise")


class Amount(NamedTuple):
    value: float
    currency: str | None
    """An ISO code, or None for a number that is written without a currency."""


def _parse_number(tokens: Sequence[str], start: int) -> tuple[float, int]:
    """The value of the number that starts at `start`, and the index after it."""
    total, group, index = 0.0, 0.0, start
    while index < len(tokens):
        token, previous = tokens[index], tokens[index - 1] if index > start else None
        if token[0].isdigit() and (previous is None or previous in _MULTIPLIERS):
            group += Price.fromstring(token).amount_float or 0.0
        elif token in _NUMBER_WORDS and not (previous and previous[0].isdigit()):
            group += _NUMBER_WORDS[token]
        elif _MULTIPLIERS.get(token) == 100:
            group = (group or 1) * 100
        elif token in _MULTIPLIERS and (previous or len(token) > 3):
            total, group = total + (group or 1) * _MULTIPLIERS[token], 0.0
        elif not (token == "and" and previous in _MULTIPLIERS):
            break
        index += 1
    return total + group, index


def find_amounts(tokens: Sequence[str], currency: str) -> Iterator[tuple[int, Amount]]:
    """Each sum in a sentence, with the index of its first token. `currency` is the ticket's ISO code."""
    currencies = _CURRENCIES | {currency.lower(): currency}
    padded, index = [*tokens, ".", ".", "."], 0
    while index < len(tokens):
        value, end = _parse_number(tokens, index)
        if end == index:
            index += 1
            continue
        before, after = padded[index - 1], padded[end]
        # In "order 12 Rs 500" the currency belongs to the number after it.
        named = currencies.get(before) or (None if padded[end + 1][0].isdigit() else currencies.get(after))
        if after in currencies:
            minor_start = end + 1 + (padded[end + 1] == "and")
            minor, minor_end = _parse_number(tokens, minor_start)
            if minor_end > minor_start and padded[minor_end] in _MINOR_UNITS:
                value, end, named = value + minor / 100, minor_end, currencies[after]
        if named or (value >= _BARE_MINIMUM and after not in _UNITS and before not in _IDENTIFIER_WORDS):
            yield index, Amount(value, named)
        index = end


def find_fraction(tokens: Sequence[str]) -> float | None:
    """The multiple of the sum in a phrase such as "half of it" or "double the amount"."""
    for word, following in zip(tokens, [*tokens[1:], "it"], strict=True):
        if word in _FRACTIONS and following in _FRACTION_OBJECTS:
            return _FRACTIONS[word]
    return None
