"""The sampler's small passes in a few fixed shapes, which a GPU replays as CUDA graphs.

Each new token is one row that gathers its ancestors' keys and values, and all adapters share one product.
On a CPU the same code runs without graphs, for the tests.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl_support.engine import architectures
from marl_support.engine.adapters import AdapterSet
from marl_support.engine.attention import AttentionOptions, compute_attention, select_kernels
from marl_support.engine.blocks import make_additive_mask
from marl_support.engine.kv_cache import HIDDEN, SamplerCache
from marl_support.engine.trie import TokenSpan

MIN_ROWS, MAX_ROWS, MIN_KEYS = 16, 1024, 256
MAX_GATHERED_BYTES = 2**29
"""The keys and values that one layer may gather. A larger pass uses block attention."""
TOKEN, POSITION, SLOT, ADAPTER, ANCESTORS = range(5)
"""The columns of a pass's input table. The ancestors' slots fill the rest of each row."""


def _round_up(count: int, minimum: int) -> int:
    return max(minimum, 1 << (count - 1).bit_length())


class GraphDecoder:
    def __init__(self, adapters: AdapterSet, cache: SamplerCache) -> None:
        self._adapters, self._cache = adapters, cache
        model = adapters.model
        self._decoder, self._device, self._dtype = model.get_decoder(), model.device, model.dtype
        width = max(architectures.get_key_value_widths(model.config.get_text_config()))
        self._max_pairs = MAX_GATHERED_BYTES // (width * self._dtype.itemsize)
        self._names: list[str | None] = []
        self._rank_owners = torch.empty(0)
        self._layer_count = 0
        self._graphs: dict[tuple[int, ...], tuple[torch.cuda.CUDAGraph, Tensor]] = {}
        self._pool: Any = None
        self.has_current_weights = False

    def try_forward(self, spans: Sequence[TokenSpan]) -> bool:
        """Put the spans' states in the cache. Return False, having done nothing, if the pass is too large."""
        row_count = _round_up(sum(len(span.tokens) for span in spans), MIN_ROWS)
        key_count = _round_up(max(len(span.path) for span in spans), MIN_KEYS)
        # A block attention pass allocates the cache's tensors.
        if not self._cache.states or row_count > MAX_ROWS or row_count * key_count > self._max_pairs:
            return False
        self._stack_adapters([span.adapter for span in spans])
        table = np.zeros((row_count, ANCESTORS + key_count), dtype=np.int64)
        # A padding row writes to the cache's extra slot, and reads only that.
        table[:, SLOT] = table[:, ANCESTORS] = self._cache.capacity
        table[:, ANCESTORS + 1 :] = spans[0].path[0]
        start = 0
        for adapter, path, tokens in spans:
            rows = table[start : start + len(tokens)]
            rows[:, TOKEN], rows[:, POSITION] = tokens, range(len(path) - len(tokens), len(path))
            rows[:, SLOT], rows[:, ADAPTER] = path[-len(tokens) :], self._names.index(adapter)
            rows[:, ANCESTORS : ANCESTORS + len(path)] = path
            start += len(tokens)
        (self._replay_pass if self._device.type == "cuda" else self._run_pass)(torch.from_numpy(table))
        return True

    def _stack_adapters(self, required: list[str | None]) -> None:
        """Copy the adapters into each layer's `stacked`, which keeps its address until an adapter is new."""
        layers = self._adapters.lora_layers.values()
        names = list(dict.fromkeys(self._names + required))
        if names != self._names or len(layers) != self._layer_count:
            self._names, self._layer_count, self.has_current_weights = names, len(layers), False
            self._graphs, self._pool = {}, None
            rank = max((len(f[0]) for layer in layers for f in layer.factors.values()), default=0)
            self._rank_owners = torch.arange(len(names), device=self._device).repeat_interleave(rank)
            for layer in layers:
                shapes = (len(names) * rank, layer.in_features), (layer.out_features, len(names) * rank)
                layer.stacked = tuple(torch.zeros(s, dtype=self._dtype, device=self._device) for s in shapes)
        if self.has_current_weights:
            return
        for index, name in enumerate(names):
            start = index * len(self._rank_owners) // len(names)
            for layer in layers:
                if name in layer.factors:
                    down, up, scale = layer.factors[name]
                    layer.stacked[0][start : start + len(down)] = down
                    torch.mul(up, scale, out=layer.stacked[1][:, start : start + len(down)])
        self.has_current_weights = True

    def _replay_pass(self, table: Tensor) -> None:
        if table.shape in self._graphs:
            graph, inputs = self._graphs[table.shape]
            inputs.copy_(table)
            graph.replay()
            return
        # The first run gives this pass's result, and initialises what capture cannot.
        graph, inputs = torch.cuda.CUDAGraph(), table.to(self._device)
        self._run_pass(inputs)
        self._pool = self._pool or torch.cuda.graph_pool_handle()
        with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
            self._run_pass(inputs)
        self._graphs[table.shape] = graph, inputs

    def _run_pass(self, table: Tensor) -> None:
        token_ids, positions, slots, adapters = table[:, :ANCESTORS].T.contiguous()
        ancestors, states = table[:, ANCESTORS:].flatten(), self._cache.states
        distances = positions[:, None] - torch.arange(table.shape[1] - ANCESTORS, device=table.device)
        masks: dict[int | None, Tensor] = {}

        def attend(
            layer: int, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions
        ) -> Tensor:
            if (window := options.window) not in masks:
                visible = (distances >= 0) & (distances < (window or distances.shape[1]))
                masks[window] = make_additive_mask(visible, query.dtype)[:, None, None]
            keys, values = (
                _gather_rows(states[layer, kind].index_copy_(0, slots, rows), ancestors)
                .unflatten(0, distances.shape)
                .transpose(1, 2)
                for kind, rows in (("key", key), ("value", value))
            )
            queries = query.unflatten(1, (key.shape[1], -1))
            return compute_attention(queries, keys, values, masks[window], options).flatten(1, 2)

        route = self._adapters.route
        route.rank_mask = (adapters[:, None] == self._rank_owners).to(self._dtype)
        try:
            with select_kernels(table.device):
                output = self._decoder(
                    input_ids=token_ids[None], position_ids=positions[None], use_cache=False, tree=attend
                )
        finally:
            route.rank_mask = None
        states[HIDDEN].index_copy_(0, slots, output.last_hidden_state[0])


def _gather_rows(states: Tensor, slots: Tensor) -> Tensor:
    """On a GPU, `index_select` has a vectorised kernel for two-dimensional inputs."""
    return states.flatten(1).index_select(0, slots).unflatten(1, states.shape[1:])
