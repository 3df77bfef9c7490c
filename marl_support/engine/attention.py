"""Block-sparse tree attention, registered as an attention function of transformers."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from marl_support.engine.blocks import BlockPlan
from marl_support.engine.kv_cache import Cache
from marl_support.engine.trie import TokenSpan

NAME = "marl_support_tree"


class AttentionOptions(NamedTuple):
    scale: float | None = None
    window: int | None = None
    softcap: float | None = None


type AttentionFunction = Callable[[int, Tensor, Tensor, Tensor, AttentionOptions], Tensor]
"""Takes the layer's index, then queries, keys and values, each [tokens, heads, width]."""


def select_kernels(device: torch.device) -> AbstractContextManager[Any]:
    """Exclude cuDNN, which builds a plan for each new shape and has returned NaNs with masks."""
    if device.type != "cuda":
        return nullcontext()
    return sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


def compute_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, options: AttentionOptions
) -> Tensor:
    """Each tensor is [batch, heads, tokens, width]. `mask` is additive."""
    if options.softcap is None:
        return scaled_dot_product_attention(query, key, value, mask, scale=options.scale)
    scores = query @ key.mT * ((options.scale or query.shape[-1] ** -0.5) / options.softcap)
    return (scores.float().tanh() * options.softcap + mask).softmax(-1).to(value.dtype) @ value


def _gather_queries(plan: BlockPlan, query: Tensor, key_heads: int) -> list[Tensor]:
    """Query heads that share a key head are folded into the query axis: [blocks, key heads, rows, width]."""
    batches = query.index_select(0, plan.rows).split(plan.row_counts)
    return [
        batch.view(blocks, queries, key_heads, -1, query.shape[2]).transpose(1, 2).flatten(2, 3)
        for batch, (blocks, queries, _) in zip(batches, plan.shapes, strict=True)
    ]


def _gather_keys(plan: BlockPlan, states: Tensor) -> list[Tensor]:
    batches = states.index_select(0, plan.slots).split(plan.slot_counts)
    return [
        b.unflatten(0, (shape[0], -1)).transpose(1, 2) for b, shape in zip(batches, plan.shapes, strict=True)
    ]


def _restore_rows(plan: BlockPlan, batches: Sequence[Tensor], group_size: int) -> Tensor:
    """Invert `_gather_queries`."""
    rows = [b.unflatten(2, (-1, group_size)).transpose(1, 2).flatten(0, 1).flatten(1, 2) for b in batches]
    return (torch.cat(rows) if len(rows) > 1 else rows[0]).index_select(0, plan.restore)


def compute_block_attention(
    plan: BlockPlan, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions
) -> Tensor:
    """`query` is [rows, heads, width]. `key` and `value` are [slots, key heads, width]."""
    group_size = query.shape[1] // key.shape[1]
    batches = zip(
        _gather_queries(plan, query, key.shape[1]),
        _gather_keys(plan, key),
        _gather_keys(plan, value),
        plan.get_masks(options.window, group_size, query.dtype),
        strict=True,
    )
    return _restore_rows(
        plan, [compute_attention(q, k, v, mask, options) for q, k, v, mask in batches], group_size
    )


def backpropagate_block_attention(
    plan: BlockPlan,
    gradient: Tensor,
    query: Tensor,
    states: Tensor,
    state_gradients: Tensor,
    options: AttentionOptions,
) -> Tensor:
    """Add to `state_gradients`, and return the gradient on `query`. States are keys, then values, by slot."""
    assert options.scale and options.softcap is None
    key_heads, group_size = states.shape[2], query.shape[1] // states.shape[2]
    results = []
    for queries, gradients, masks, slots, block_sizes in zip(
        _gather_queries(plan, query * options.scale, key_heads),
        _gather_queries(plan, gradient, key_heads),
        plan.get_masks(options.window, group_size, query.dtype),
        plan.slots.split(plan.slot_counts),
        plan.block_sizes,
        strict=True,
    ):
        results.append(torch.empty_like(queries))
        # One block at a time, with no padding: its scores stay in the processor's cache.
        for index, (query_count, key_count) in enumerate(block_sizes):
            rows, block_slots = query_count * group_size, slots.view(len(masks), -1)[index, :key_count]
            q, g = queries[index, :, :rows], gradients[index, :, :rows]
            k, v = (part.index_select(0, block_slots).transpose(0, 1) for part in states)
            probs = (q @ k.mT).add_(masks[index, :, :rows, :key_count]).softmax(-1)
            score_gradients = torch.ops.aten._softmax_backward_data(g @ v.mT, probs, -1, probs.dtype)
            results[-1][index, :, :rows] = score_gradients @ k
            state_gradients[0].index_add_(
                0, block_slots, (score_gradients.mT @ q).transpose(0, 1).contiguous()
            )
            state_gradients[1].index_add_(0, block_slots, (probs.mT @ g).transpose(0, 1).contiguous())
    return _restore_rows(plan, results, group_size).mul_(options.scale)


class TreeAttention:
    """The `AttentionFunction` of a pass over `spans`, which have consecutive slots."""

    def __init__(
        self, spans: Sequence[TokenSpan], row_count: int, device: torch.device, cache: Cache
    ) -> None:
        self._plan, self._cache = BlockPlan(spans, row_count, device), cache
        self._token_count = sum(len(span.tokens) for span in spans)
        self._first_slot = int(spans[0].slots[0])
        self.windows: dict[int, int | None] = {}
        """The sliding window of each layer that has run."""

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions
    ) -> Tensor:
        self.windows[layer] = options.window
        key = self._cache.store(layer, "key", self._first_slot, key[: self._token_count])
        value = self._cache.store(layer, "value", self._first_slot, value[: self._token_count])
        # The selection is made here because activation checkpointing calls this again during backward.
        with select_kernels(query.device):
            return compute_block_attention(self._plan, query, key, value, options)


def _dispatch_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    tree: AttentionFunction,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    options = AttentionOptions(kwargs.get("scaling"), kwargs.get("sliding_window"), kwargs.get("softcap"))
    return tree(module.layer_idx, query, key, value, options)[None], None


# No mask function is registered: the plan carries the masks, so transformers builds none.
AttentionInterface.register(NAME, _dispatch_attention)
