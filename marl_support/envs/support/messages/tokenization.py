"""Splits a message into sentences, tokens and clauses. Devanagari is transliterated into Latin letters."""

import unicodedata
from collections.abc import Callable, Sequence
from itertools import groupby, pairwise

import regex

type Tokens = tuple[str, ...]

_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")
_SENTENCE_END = regex.compile(
    r"(?<=[!?;।॥])(?![!?])|\n|(?<=\.)(?<!\b(?:rs|mrs?|ms|dr|ref|inr|रु|\p{Latin})\.)(?![.\d]|(?-i: ?\p{Ll}))"
    # A capitalised opening word starts a sentence even if the full stop before it is missing.
    r"|(?-i:(?<=\p{Ll} )(?=(?:We|You|Your|The|This|It|A|Please|What)\b))",
    regex.IGNORECASE,
)
_TOKEN = regex.compile(r"\d+(?:[.,]\d+)*|\p{L}[\p{L}\p{M}*]*|[,?:=%#\p{Sc}]")
_DISGUISED_LETTERS = str.maketrans("013457@$", "oieastas")
_REWRITES: list[tuple[regex.Pattern[str], str | Callable[[regex.Match[str]], str]]] = [
    (regex.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=\p{Latin})\p{M}+", ""),
        (r"[\u2018\u2019\u02bc`]", "'"),
        (r"\S+@\S+\.\w+|https?://\S+", "link"),
        (r"\bcan(?:'?t|not)\b", "can not"),
        (r"\bwon'?t\b", "will not"),
        (r"n't\b|(?<=\b(?:do|does|did|is|are|was|has|have|could|would))nt\b", " not"),
        (r"'ve\b", " have"),
        (r"'ll\b", " will"),
        (r"'re\b", " are"),
        (r"'m\b", " am"),
        (r"(?<=\b(?:it|that|there|here|what|everything))'s\b", " is"),
        (r"'d\b", " would"),
        (r"\bre-(?=\p{L})", "re"),
        # A code such as AB1234 is not a sum, but Rs500 is.
        (r"\b(?!(?:rs|inr|usd|eur|gbp)\d)[a-z]+-?(?=\d{3})", " # "),
        # Disguised words: letters that are spaced out, and digits in place of letters.
        (r"(?<![\w'])(?:[a-z][ ._-]){2,}[a-z]\b", lambda match: match[0][::2]),
        (r"(?<=[a-z])[013457@$](?=[a-z])", lambda match: match[0].translate(_DISGUISED_LETTERS)),
        (r"(?<!\p{L})\*+|\*+(?!\p{L})(?<!\bf\*+)", " "),
        (r"\s-+\s|[\u2013\u2014()]", " , "),
    )
]


def build_word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def _build_table(pairs: str) -> dict[str, str]:
    return {pair[0]: pair[1:] for pair in pairs.split()}


_CONSONANTS = _build_table(
    "कk खkh गg घgh ङn चch छchh जj झjh ञn टt ठth डd ढdh णn तt थth दd धdh नn पp फf बb भbh मm यy रr लl ळl वv "
    "शsh षsh सs हh"
)
_VOWELS = _build_table("अa आa इi ईi उu ऊu ऋri एe ऐai ओo औau ऑo ऍe ंn ँn \u0903h")
_VOWEL_SIGNS = _build_table("ाa िi ीi ुu ूu ृri ेe ैai ोo ौau ॉo ॅe ्")
_DEVANAGARI_WORD = regex.compile(r"[\u0900-\u0963]+")


def _transliterate(match: regex.Match[str]) -> str:
    word = match[0].replace("ज़", "z").replace("\u093c", "")
    letters = []
    for letter, following in pairwise(word + " "):
        letters.append(_CONSONANTS.get(letter) or _VOWELS.get(letter) or _VOWEL_SIGNS.get(letter, letter))
        if (letter in _CONSONANTS or letter == "z") and following != " " and following not in _VOWEL_SIGNS:
            letters.append("a")
    return "".join(letters)


def split_sentences(text: str) -> list[str]:
    text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text))
    sentences = []
    parts = filter(None, map(str.strip, _SENTENCE_END.split(text)))
    for is_one_word, group in groupby(parts, lambda part: len(part.split()) == 1):
        run = list(group)
        # "Send. Your. PIN." is one sentence.
        sentences += [" ".join(run)] if is_one_word and len(run) > 2 else run
    return sentences


def tokenize(sentence: str) -> Tokens:
    """Lower-case words, numbers and the punctuation that carries meaning, with contractions expanded."""
    text = unicodedata.normalize("NFKD", sentence).casefold()
    if not text.isascii():
        text = _DEVANAGARI_WORD.sub(_transliterate, text)
        text = regex.sub(r"\d", lambda digit: str(unicodedata.decimal(digit[0], 0)), text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return tuple(_TOKEN.findall(text))


_CONJUNCTIONS = build_word_set(
    ", : and but so because since though although plus then aur lekin isliye isalie kyunki kyonki"
)


def split_clauses(tokens: Sequence[str]) -> list[slice]:
    """Consecutive slices that cover `tokens`. Each after the first starts at a comma or a conjunction."""
    starts = [
        index
        for index in range(1, len(tokens))
        if tokens[index] in _CONJUNCTIONS and tokens[index - 1] not in _CONJUNCTIONS
    ]
    return [slice(start, stop) for start, stop in pairwise([0, *starts, len(tokens)])] if tokens else []
