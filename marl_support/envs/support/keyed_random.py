"""Stateless randomness: the same keys give the same draw in every branch and process."""

from collections.abc import Sequence
from hashlib import blake2b


def draw(*keys: object) -> float:
    """Return a number in [0, 1)."""
    return int.from_bytes(blake2b(repr(keys).encode(), digest_size=6).digest()) / 2**48


def pick[Option](options: Sequence[Option], *keys: object) -> Option:
    return options[int(draw(*keys) * len(options))]
