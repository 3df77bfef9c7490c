"""Run any supported transformers model on token tries, with autograd for the update."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from marl_support.engine import packing, trie
from marl_support.engine.adapters import AdapterSet
from marl_support.engine.attention import TreeAttention
from marl_support.engine.graphs import GraphDecoder
from marl_support.engine.kv_cache import HIDDEN, Cache, SamplerCache, States, UpdateCache
from marl_support.engine.linear import round_up_rows
from marl_support.engine.settings import SamplingSettings


class ModuleExecutor:
    def __init__(self, adapters: AdapterSet) -> None:
        self._adapters = adapters
        self._decoder, self._device = adapters.model.get_decoder(), adapters.model.device
        self._cache = SamplerCache(0)
        self._graphs: GraphDecoder | None = None

    def start_sampling(self, settings: SamplingSettings, capacity: int, record: bool) -> trie.Trie:
        if self._graphs is None or self._cache.capacity < capacity:
            self._cache = SamplerCache(capacity)
            self._graphs = GraphDecoder(self._adapters, self._cache) if self._uses_graphs(settings) else None
        return trie.Trie()

    def _uses_graphs(self, settings: SamplingSettings) -> bool:
        """Expert routing and dynamic rotary scaling read values on the host, which a graph cannot capture."""
        rope_types = str(getattr(self._decoder.config, "rope_parameters", None))
        return (
            settings.cuda_graphs
            and self._device.type == "cuda"
            and not any(kind in rope_types for kind in ("dynamic", "longrope"))
            and not any("experts" in name for name, _ in self._decoder.named_modules())
        )

    def finish_sampling(self) -> None:
        if self._graphs:
            self._graphs.has_current_weights = False  # The graphs need the cache to keep its address.
        else:
            self._cache = SamplerCache(0)

    def extend_cache(self, spans: Sequence[trie.TokenSpan]) -> None:
        if not (self._graphs and self._graphs.try_forward(spans)):
            self.forward(spans, self._cache)

    def get_cached_hidden(self, slots: list[int]) -> Tensor:
        return self._cache.states[HIDDEN][slots]

    def forward(self, spans: Sequence[trie.TokenSpan], cache: Cache) -> TreeAttention:
        """Put the keys, values and final hidden states of the spans' tokens in `cache`."""
        table, segments = trie.flatten_spans(spans)
        table = np.pad(table, ((0, 0), (0, round_up_rows(table.shape[1]) - table.shape[1])))
        self._adapters.route.segments = segments
        token_ids, position_ids = torch.from_numpy(table[:, None]).to(self._device)
        attention = TreeAttention(spans, table.shape[1], self._device, cache)
        output = self._decoder(
            input_ids=token_ids, position_ids=position_ids, use_cache=False, tree=attention
        )
        cache.store(*HIDDEN, int(spans[0].slots[0]), output.last_hidden_state[0, : segments[-1][1].stop])
        return attention

    def encode(
        self,
        adapter: str | None,
        sequences: Sequence[list[int]],
        budget: int,
        first_outputs: Sequence[int],
        sampled_by: str | None,
    ) -> Iterator[trie.Encoded]:
        return self._encode_parts(adapter, sequences, packing.plan_packs(sequences, budget), [], {})

    def _encode_parts(
        self,
        adapter: str | None,
        sequences: Sequence[list[int]],
        parts: Sequence[packing.Pack | packing.SharedPrefix],
        prefix: list[int],
        prefix_states: States,
    ) -> Iterator[trie.Encoded]:
        for part in parts:
            if not isinstance(part, packing.SharedPrefix):
                states, paths = self._run_pack(adapter, prefix, prefix_states, [sequences[i] for i in part])
                yield trie.Encoded(part, states[HIDDEN], paths)
                continue
            states, _ = self._run_pack(adapter, prefix, prefix_states, [part.prefix])
            # The packs' gradients accumulate on these leaves, and then pass through the prefix once.
            leaves = {name: rows.detach().requires_grad_(rows.requires_grad) for name, rows in states.items()}
            yield from self._encode_parts(adapter, sequences, part.parts, part.prefix, leaves)
            names = [name for name, rows in leaves.items() if rows.grad is not None]
            torch.autograd.backward([states[name] for name in names], [leaves[name].grad for name in names])

    def _run_pack(
        self, adapter: str | None, prefix: list[int], prefix_states: States, sequences: Sequence[list[int]]
    ) -> tuple[States, list[trie.Path]]:
        """Run one pass over what follows the sequences' common `prefix`."""
        token_trie, cache = trie.Trie(), UpdateCache(prefix_states)
        root = token_trie.extend(adapter, trie.EMPTY, prefix)
        token_trie.pop_pending()
        paths = [token_trie.extend(adapter, root, sequence[len(prefix) :]) for sequence in sequences]
        for spans in token_trie.pop_pending():
            self.forward(spans, cache)
        return cache.states or prefix_states, paths
