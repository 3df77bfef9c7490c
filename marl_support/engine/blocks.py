"""Group a pass's queries into blocks, each of which reads only the keys of its own ancestors."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from marl_support.engine.trie import MAX_SPAN_LENGTH, TokenSpan, get_common_prefix_length

# Costs in query-key pairs: fetching a key, and one more kernel call.
KEY_COST, CALL_COST = 12, 8000
CAUSAL = np.tri(MAX_SPAN_LENGTH, dtype=bool)


@dataclass
class _Block:
    """Consecutive spans, and the union of their paths."""

    first_row: int
    queries: int = 0
    keys: int = 0
    slots: list[np.ndarray] = field(default_factory=list)
    spans: list[tuple[int, np.ndarray]] = field(default_factory=list)
    """Each span's length, and where its path lies among the block's keys."""

    def add_span(self, span: TokenSpan, shared: int) -> None:
        own = np.arange(self.keys, self.keys + len(span.path) - shared)
        columns = np.concatenate((self.spans[-1][1][:shared], own)) if shared else own
        self.spans.append((len(span.tokens), columns))
        self.slots.append(span.path[shared:])
        self.queries += len(span.tokens)
        self.keys += len(own)

    def fill_mask(self, visible: np.ndarray, window: int | None) -> None:
        """Mark the keys that each query reads, in the padded [queries, keys] array `visible`."""
        row = 0
        for length, columns in self.spans:
            ancestors = np.zeros(visible.shape[1], dtype=bool)
            ancestors[columns] = True
            rows = visible[row : row + length]
            rows[:] = ancestors
            if length > 1:
                rows[:, columns[-length] : columns[-1] + 1] = CAUSAL[:length, :length]
            if window and len(columns) > window:
                positions = np.arange(len(columns))
                rows[:, columns] &= positions[-length:, None] - positions < window
            row += length
        visible[row:, 0] = True  # A padding row with no visible key would be NaN.


def _get_cost(queries: int, keys: int) -> int:
    return (queries + KEY_COST) * keys


def _make_blocks(spans: Sequence[TokenSpan]) -> list[_Block]:
    """A span joins the block before it when reading their common keys once saves work."""
    blocks: list[_Block] = []
    row = 0
    for index, span in enumerate(spans):
        shared, length = 0, len(span.tokens)
        if blocks:
            last, common = blocks[-1], get_common_prefix_length(spans[index - 1].path, span.path)
            joined = _get_cost(last.queries + length, last.keys + len(span.path) - common)
            if joined < _get_cost(last.queries, last.keys) + _get_cost(length, len(span.path)):
                shared = common
        if not shared:
            blocks.append(_Block(row))
        blocks[-1].add_span(span, shared)
        row += length
    return blocks


def _batch_blocks(blocks: list[_Block]) -> list[list[_Block]]:
    """Blocks of a similar size are padded and computed in one call."""
    batches: list[list[_Block]] = []
    queries = keys = useful = 0
    for block in sorted(blocks, key=lambda block: ((block.queries + KEY_COST) // 16, block.keys)):
        queries, keys = max(queries, block.queries), max(keys, block.keys)
        useful += _get_cost(block.queries, block.keys)
        if not batches or _get_cost(queries, keys) * (len(batches[-1]) + 1) > 1.3 * useful + CALL_COST:
            batches.append([])
            queries, keys, useful = block.queries, block.keys, _get_cost(block.queries, block.keys)
        batches[-1].append(block)
    return batches


class BlockPlan:
    """The blocks of a pass over `spans`, padded to `row_count` rows, in batches of equal shape."""

    def __init__(self, spans: Sequence[TokenSpan], row_count: int, device: torch.device) -> None:
        self._batches, self._device = _batch_blocks(_make_blocks(spans)), device
        self._max_length = max(len(span.path) for span in spans)
        self._masks: dict[tuple[int | None, int], list[Tensor]] = {}
        self.shapes: list[tuple[int, int, int]] = []
        """The blocks, queries and keys of each batch."""
        self.block_sizes = [[(block.queries, block.keys) for block in batch] for batch in self._batches]
        rows, slots, offset = [], [], 0
        restore = np.zeros(row_count, dtype=np.int64)
        for batch in self._batches:
            queries, keys = max(block.queries for block in batch), max(block.keys for block in batch)
            batch_rows = np.zeros((len(batch), queries), dtype=np.int64)
            # Padding keys are masked, but must be finite, so they repeat a computed slot.
            batch_slots = np.full((len(batch), keys), spans[0].path[0])
            for index, block in enumerate(batch):
                own = np.arange(block.queries)
                batch_rows[index, own] = block.first_row + own
                restore[block.first_row + own] = offset + index * queries + own
                batch_slots[index, : block.keys] = np.concatenate(block.slots)
            offset += batch_rows.size
            rows.append(batch_rows.ravel())
            slots.append(batch_slots.ravel())
            self.shapes.append((len(batch), queries, keys))
        self.row_counts, self.slot_counts = list(map(len, rows)), list(map(len, slots))
        self.rows, self.slots, self.restore = (
            torch.from_numpy(index).to(device)
            for index in (np.concatenate(rows), np.concatenate(slots), restore)
        )
        """The row of each padded query, the slot of each padded key, and the padded query of each row."""

    def get_masks(self, window: int | None, group_size: int, dtype: torch.dtype) -> list[Tensor]:
        """Return each batch's additive mask, [blocks, 1, queries * group_size, keys]."""
        key = (window if window and window < self._max_length else None), group_size
        if key not in self._masks:
            self._masks[key] = []
            for batch, shape in zip(self._batches, self.shapes, strict=True):
                visible = np.zeros(shape, dtype=bool)
                for block, block_visible in zip(batch, visible, strict=True):
                    block.fill_mask(block_visible, window)
                mask = make_additive_mask(torch.from_numpy(visible).to(self._device), dtype)
                self._masks[key].append(mask.repeat_interleave(group_size, dim=1)[:, None])
        return self._masks[key]


def make_additive_mask(visible: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, -torch.inf)
