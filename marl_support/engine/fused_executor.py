"""Run a float32 Llama on a CPU with one forward pass per token, shared by sampling and the update.

A workspace's first slots are scratch space for the update. The sampler's trie follows, and its first slots
keep their activations. The update backpropagates through those directly, and computes any other token in a
scratch slot, which is freed once the token's backward pass is done.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from marl_support.engine import trie
from marl_support.engine.adapters import AdapterSet
from marl_support.engine.fused_decoder import AdapterWeights, FusedDecoder, Gradients, Workspace
from marl_support.engine.settings import SamplingSettings
from marl_support.engine.trie import TokenSpan

MAX_SCRATCH_BYTES = 2**32
"""Scratch space is reserved in advance, so a very large `token_budget` must not set its size."""


class FusedExecutor:
    def __init__(self, adapters: AdapterSet, windows: dict[int, int | None], budget: int) -> None:
        self._adapters, self.decoder = adapters, FusedDecoder(adapters.model, windows)
        bytes_per_token = 4 * self.decoder.saved_width * len(self.decoder.layers)
        self._scratch_count = min(2 * budget, MAX_SCRATCH_BYTES // bytes_per_token)
        self._reset_workspace(0, 0)

    def _get_first_layer(self) -> int:
        indices = (int(name.split(".")[2]) for name in self._adapters.lora_layers)
        return min(indices, default=len(self.decoder.layers) - 1)

    def _reset_workspace(self, capacity: int, saved_count: int) -> None:
        offset = self._scratch_count
        self._workspace = Workspace(
            self.decoder, offset + capacity, offset + saved_count, self._get_first_layer()
        )
        self._reset_trie(record=False)

    def _reset_trie(self, record: bool) -> None:
        self._trie, self._computed_end = trie.Trie(self._scratch_count), self._scratch_count
        self._sampled_weights: dict[str | None, AdapterWeights] = {}
        self._is_recording = record

    def start_sampling(self, settings: SamplingSettings, capacity: int, record: bool) -> trie.Trie:
        first_layer, workspace, offset = self._get_first_layer(), self._workspace, self._scratch_count
        bytes_per_token = 4 * self.decoder.saved_width * (len(self.decoder.layers) - first_layer)
        saved_count = settings.activation_cache_mib * 2**20 // bytes_per_token
        # Reusing the tensors saves their page faults.
        if workspace.slot_count < offset + capacity or (workspace.saved_count, workspace.first_layer) != (
            offset + saved_count,
            first_layer,
        ):
            self._reset_workspace(capacity, saved_count)
        self._reset_trie(record)
        return self._trie

    def finish_sampling(self) -> None:
        """The cache stays for the update, which checks that the weights are still those that filled it."""

    def extend_cache(self, spans: Sequence[TokenSpan]) -> None:
        for adapter in {span.adapter for span in spans} - self._sampled_weights.keys():
            self._sampled_weights[adapter] = self.decoder.copy_lora(adapter)
        self.decoder.forward(spans, self._sampled_weights, self._workspace, self._is_recording)
        self._computed_end = int(spans[-1].path[-1]) + 1

    def get_cached_hidden(self, slots: list[int]) -> Tensor:
        return self.decoder.module.norm(self._workspace.outputs[slots])

    def encode(
        self,
        adapter: str | None,
        sequences: Sequence[list[int]],
        budget: int,
        first_outputs: Sequence[int],
        sampled_by: str | None,
    ) -> Iterator[trie.Encoded]:
        if not sequences:
            return
        first_layer, weights = self._get_first_layer(), self.decoder.copy_lora(adapter)
        if self._workspace.first_layer != first_layer:
            self._reset_workspace(self._workspace.slot_count - self._scratch_count, 0)
        workspace, sources = self._workspace, [trie.EMPTY] * len(sequences)
        if sampled_by is not None and self._is_recording:
            found = (self._trie.find_prefix(sampled_by, sequence) for sequence in sequences)
            sources = [path[path < self._computed_end] for path in found]
        is_current = adapter == sampled_by and _are_equal(weights, self._sampled_weights.get(adapter))
        reused_end = min(self._computed_end, workspace.saved_count) if is_current else 0
        reused = [path[path < reused_end] for path in sources]
        longest = max(len(sequence) - len(path) for sequence, path in zip(sequences, reused, strict=True))
        budget = min(budget, self._scratch_count)
        scratch_count = max(budget, longest * 3 // 2)
        has_boundary = first_layer > 0 and all(
            len(a) == len(b) for a, b in zip(sources, sequences, strict=True)
        )
        if scratch_count > self._scratch_count:
            scratch_count = max(budget, max(map(len, sequences)) * 3 // 2)
            workspace = Workspace(self.decoder, scratch_count, scratch_count, first_layer)
            reused, reused_end = [trie.EMPTY] * len(sequences), 0
        stream = _UpdateStream(self.decoder, workspace, adapter, weights, budget, scratch_count, reused_end)
        order = sorted(range(len(sequences)), key=sequences.__getitem__)
        shared = [
            0,
            *itertools.starmap(
                trie.get_common_prefix_length, itertools.pairwise(np.array(sequences[i]) for i in order)
            ),
        ]
        # A token is computed with the first sequence that holds it, but a later one may read its output.
        starts = [first_outputs[index] for index in order]
        for rank in reversed(range(1, len(order))):
            if starts[rank] < shared[rank]:
                starts[rank - 1] = min(starts[rank - 1], starts[rank])
        path, boundary = trie.EMPTY, self._workspace.boundary if has_boundary else None
        for index, common, start in zip(order, shared, starts, strict=True):
            if len(sequences[index]) - max(common, len(reused[index])) > len(stream.free_slots):
                yield from stream.flush(path[:common], boundary)
            path = stream.add_sequence(
                index, sequences[index], path[:common], reused[index], sources[index], start
            )
        yield from stream.flush(trie.EMPTY, boundary, is_last=True)


def _are_equal(weights: AdapterWeights, others: AdapterWeights | None) -> bool:
    if others is None:
        return False
    pairs = zip(itertools.chain(*weights), itertools.chain(*others), strict=True)
    return all(a.is_equal(b) if a and b else a is b for a, b in pairs)


class _UpdateStream:
    """Takes sequences in sorted order. Each distinct token gets at most one forward and one backward pass."""

    def __init__(
        self,
        decoder: FusedDecoder,
        workspace: Workspace,
        adapter: str | None,
        weights: AdapterWeights,
        budget: int,
        scratch_count: int,
        reused_end: int,
    ) -> None:
        self._decoder, self._workspace, self._budget = decoder, workspace, budget
        self._adapter, self._weights, self._scratch_count = adapter, weights, scratch_count
        self._slot_count = max(scratch_count, reused_end)
        self._is_differentiable = torch.is_grad_enabled() and any(map(any, weights))
        self._gradients: Gradients | None = None
        self._is_output = np.zeros(self._slot_count, dtype=bool)
        self._sampler_slots = np.zeros(scratch_count, dtype=np.int64)
        self._members: dict[int, trie.Path] = {}
        self._needs_forward: list[TokenSpan] = []
        self._needs_backward: list[TokenSpan] = []
        self.free_slots = np.arange(scratch_count)

    def add_sequence(
        self,
        index: int,
        tokens: list[int],
        prefix: trie.Path,
        reused: trie.Path,
        source: trie.Path,
        first_output: int,
    ) -> trie.Path:
        """The previous sequence shares `prefix`. `source` is the sampler's path, `reused` its saved part."""
        known_count = max(len(prefix), len(reused))
        new_slots, self.free_slots = np.split(self.free_slots, [len(tokens) - known_count])
        path = self._members[index] = np.concatenate((prefix, reused[len(prefix) :], new_slots))
        if len(source) == len(tokens):
            self._sampler_slots[new_slots] = source[known_count:]
        self._is_output[path[len(prefix) :]] = np.arange(len(prefix), len(path)) >= first_output
        self._needs_forward += trie.make_spans(self._adapter, path, tokens[known_count:])
        self._needs_backward += trie.make_spans(self._adapter, path, tokens[len(prefix) :])
        return path

    def flush(
        self, kept: trie.Path, boundary: Tensor | None, is_last: bool = False
    ) -> Iterator[trie.Encoded]:
        """Yield the sequences added so far, then backpropagate through their tokens outside `kept`."""
        for spans in trie.batch_spans(self._needs_forward, self._budget):
            sources = self._sampler_slots[np.concatenate([span.slots for span in spans])]
            self._decoder.forward(
                spans,
                {self._adapter: self._weights},
                self._workspace,
                self._is_differentiable,
                self._is_output,
                None if boundary is None else boundary[sources],
            )
        members, self._members, self._needs_forward = self._members, {}, []
        slots = np.unique(np.concatenate(list(members.values())))
        outputs = self._workspace.outputs[torch.from_numpy(slots)].requires_grad_(self._is_differentiable)
        paths = [np.searchsorted(slots, path) for path in members.values()]
        yield trie.Encoded(list(members), self._decoder.module.norm(outputs), paths)
        if outputs.grad is not None:
            self._gradients = self._gradients or Gradients(self._workspace, self._slot_count)
            self._gradients.outputs.index_add_(0, torch.from_numpy(slots), outputs.grad)
        finished = self._pop_finished_spans(kept)
        self.free_slots = np.setdiff1d(np.arange(self._scratch_count), kept)
        if self._gradients:
            for spans in reversed(list(trie.batch_spans(finished, self._budget // 2))):
                self._decoder.backward(
                    spans, self._weights, self._workspace, self._gradients, self._is_output
                )
            if not is_last:
                self._gradients.clear_slots(self.free_slots)

    def _pop_finished_spans(self, kept: trie.Path) -> list[TokenSpan]:
        spans, self._needs_backward, finished = self._needs_backward, [], []
        for adapter, path, tokens in spans:
            common = trie.get_common_prefix_length(path, kept)
            kept_count = max(common - (len(path) - len(tokens)), 0)
            self._needs_backward += trie.make_spans(adapter, path[:common], tokens[:kept_count])
            finished += trie.make_spans(adapter, path, tokens[kept_count:])
        return finished
