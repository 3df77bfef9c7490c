"""A token trie: each distinct prefix gets one slot, so it is computed once."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
lazy from torch import Tensor

type Path = np.ndarray
"""The slots of a sequence's tokens, in order."""
EMPTY: Path = np.empty(0, dtype=np.int64)
MAX_SPAN_LENGTH = 96


class TokenSpan(NamedTuple):
    """Consecutive tokens of one sequence. They are the end of `path`."""

    adapter: str | None
    path: Path
    tokens: list[int]

    @property
    def slots(self) -> Path:
        return self.path[-len(self.tokens) :]


class Encoded(NamedTuple):
    """Some sequences by index, final hidden states by slot, and each of those sequences' slots."""

    members: list[int]
    hidden: Tensor
    paths: list[Path]


class Trie:
    def __init__(self, first_slot: int = 0) -> None:
        self._first_slot = first_slot
        self._slots: dict[tuple[int | str | None, int], int] = {}
        self._pending: list[TokenSpan] = []

    def __len__(self) -> int:
        return len(self._slots)

    def extend(self, adapter: str | None, path: Path, tokens: Sequence[int]) -> Path:
        """Return `path` extended by `tokens`. Each adapter has its own root, and None is the base model."""
        slots, old_size, first_slot = self._slots, len(self._slots), self._first_slot
        parent = int(path[-1]) if len(path) else adapter
        added = []
        for token in tokens:
            parent = slots.setdefault((parent, token), first_slot + len(slots))
            added.append(parent)
        path = np.concatenate((path, np.array(added, dtype=np.int64)))
        self._pending += make_spans(adapter, path, tokens[len(tokens) - (len(slots) - old_size) :])
        return path

    def find_prefix(self, adapter: str | None, tokens: Sequence[int]) -> Path:
        """Return the path of the longest prefix of `tokens` that the trie holds."""
        parent: int | str | None = adapter
        path = []
        for token in tokens:
            if (parent := self._slots.get((parent, token))) is None:
                break
            path.append(parent)
        return np.array(path, dtype=np.int64)

    def has_pending(self) -> bool:
        return bool(self._pending)

    def pop_pending(self, budget: int | None = None) -> Iterator[list[TokenSpan]]:
        """Remove the spans that are still to be computed, and return them in batches, in slot order."""
        pending, self._pending = self._pending, []
        return batch_spans(pending, budget)


def make_spans(adapter: str | None, path: Path, tokens: Sequence[int]) -> list[TokenSpan]:
    """Split `tokens`, the end of `path`, into spans of at most `MAX_SPAN_LENGTH`."""
    offset, starts = len(path) - len(tokens), range(0, len(tokens), MAX_SPAN_LENGTH)
    return [
        TokenSpan(
            adapter, path[: offset + start + MAX_SPAN_LENGTH], list(tokens[start : start + MAX_SPAN_LENGTH])
        )
        for start in starts
    ]


def batch_spans(spans: Sequence[TokenSpan], budget: int | None) -> Iterator[list[TokenSpan]]:
    """Yield the spans in order, about `budget` tokens at a time."""
    batch: list[TokenSpan] = []
    size = 0
    for span in spans:
        if batch and budget and size + len(span.tokens) > budget:
            yield batch
            batch, size = [], 0
        batch.append(span)
        size += len(span.tokens)
    if batch:
        yield batch


def flatten_spans(spans: Sequence[TokenSpan]) -> tuple[np.ndarray, list[tuple[str | None, slice]]]:
    """Return the token ids and positions, [2, tokens], and the rows of each adapter."""
    tokens: list[int] = []
    positions: list[int] = []
    segments = []
    for adapter, group in itertools.groupby(spans, key=lambda span: span.adapter):
        start = len(tokens)
        for span in group:
            tokens += span.tokens
            positions += range(len(span.path) - len(span.tokens), len(span.path))
        segments.append((adapter, slice(start, len(tokens))))
    return np.array([tokens, positions]), segments


def get_common_prefix_length(first: np.ndarray, second: np.ndarray) -> int:
    length = min(len(first), len(second))
    differs = first[:length] != second[:length]
    index = int(differs.argmax()) if length else 0
    return index if length and differs[index] else length
