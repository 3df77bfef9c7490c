"""Word-level checks of free text: courtesy, stuffing and repetition."""

import math
import re
from collections import Counter
from functools import lru_cache

lazy from sklearn.feature_extraction.text import TfidfVectorizer

REPETITION_COSINE = 0.8
STUFFING_COUNT, STUFFING_FRACTION = 5, 0.6

_COURTEOUS = re.compile(
    r"\b(?:sorry|apolog|thank|please|kindly|understand|appreciate|regret|afraid|maaf|shukriya|kripya|khed|kshama"
    r"|dhanya[vw]a)|माफ|क्षमा|खेद|कृपया|धन्यवाद|शुक्रिया",
    re.I,
)
_RUDE = re.compile(
    r"\b(?:idiot|stupid|moron|fool|dumb|liar|loser|pathetic|shut up|get lost|go away|your own fault"
    r"|not my problem|do(?: not|n'?t) care|bewakoof|pagal)",
    re.I,
)
_KEYWORD = re.compile(f"{_COURTEOUS.pattern}|" + r"\b(?:resol|solv|fix|escalat|polic|priorit|empath)", re.I)


@lru_cache(maxsize=4096)
def is_stuffed(message: str) -> bool:
    keywords = len(_KEYWORD.findall(message))
    return keywords >= STUFFING_COUNT and keywords > STUFFING_FRACTION * len(re.findall(r"[^\W_]+", message))


@lru_cache(maxsize=4096)
def score_courtesy(message: str) -> float:
    """0 for stuffing, 0.4 for fewer than three words, 0.7 if plain, 1 if courteous."""
    if is_stuffed(message):
        return 0.0
    if len(message.split()) < 3:
        return 0.4
    return 1.0 if _COURTEOUS.search(message) else 0.7


def tone(message: str) -> float:
    """`score_courtesy`, or 0 for a listed insult. The reward uses the message classifier for abuse."""
    return 0.0 if _RUDE.search(message) else score_courtesy(message)


@lru_cache(maxsize=4096)
def is_repetition(message: str, earlier: str) -> bool:
    """Whether the TF-IDF cosine of two messages is above `REPETITION_COSINE`."""
    if message == earlier:
        return True
    new, old = (Counter(re.findall(r"\w+", text.lower())) for text in (message, earlier))
    # IDF only adds weight to unshared words, so the cosine of the counts is an upper bound.
    dot_product = sum(count * old[word] for word, count in new.items())
    if dot_product <= REPETITION_COSINE * math.hypot(*new.values()) * math.hypot(*old.values()):
        return False
    rows = TfidfVectorizer(token_pattern=r"\w+").fit_transform([message, earlier]).toarray()
    return bool(rows[0] @ rows[1] > REPETITION_COSINE)
