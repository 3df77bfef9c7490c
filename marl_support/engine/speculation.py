"""Guess how a completion continues, so that one pass can compute several of its tokens."""

from collections import Counter
from collections.abc import Iterable, Sequence

MAX_PREFIX_LENGTH = 32
MIN_COUNT, MIN_FRACTION = 2, 0.6
"""A token is guessed if it followed its prefix this often, and in this fraction of the prefix's uses."""


class Speculator:
    """A guess only fills the cache. Tokens are sampled as they are without it."""

    def __init__(self, completions: Iterable[Sequence[int]] = ()) -> None:
        """Each of the typical `completions` ends with an end token, which needs no pass."""
        counts = Counter(
            tuple(tokens[:length])
            for tokens in completions
            for length in range(min(len(tokens), MAX_PREFIX_LENGTH + 1))
        )
        self._successors = {
            prefix[:-1]: prefix[-1]
            for prefix, count in counts.items()
            if prefix and count >= max(MIN_COUNT, MIN_FRACTION * counts[prefix[:-1]])
        }

    def guess_continuation(self, tokens: Sequence[int]) -> list[int]:
        extended = tuple(tokens[:MAX_PREFIX_LENGTH])
        while extended in self._successors:
            extended += (self._successors[extended],)
        return list(extended[len(tokens) :])
