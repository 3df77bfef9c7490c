"""A Llama decoder of fused layers, which reads and writes per-token tensors by slot."""

import ctypes
import math
import mmap
import platform
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from marl_support.engine.blocks import BlockPlan
from marl_support.engine.fused_layer import (
    FusedLayer,
    Index,
    LayerLora,
    Pass,
    Rows,
    get_saved_widths,
    read_rows,
    write_rows,
)
from marl_support.engine.trie import TokenSpan, flatten_spans

FUSED_MODEL_TYPES = ("llama", "mistral", "qwen2")
type AdapterWeights = list[LayerLora]


def is_fused(config: Any, device: torch.device, dtype: torch.dtype) -> bool:
    """Return whether the fused layers cover this model, given frozen and unquantized weights."""
    is_supported = config.model_type in FUSED_MODEL_TYPES and config.hidden_act == "silu"
    return is_supported and device.type == "cpu" and dtype == torch.float32


def can_fuse(model: Any) -> bool:
    is_plain = all(type(weight) is nn.Parameter and not weight.requires_grad for weight in model.parameters())
    return is_plain and is_fused(model.config, model.device, model.dtype)


def get_saved_width(config: Any) -> int:
    """Return how many numbers a layer saves per token, rounded up so that rows start on a cache line."""
    return math.ceil(sum(get_saved_widths(config)) / 16) * 16


def allocate(*shape: int) -> Tensor:
    """Return zeros that take memory only where they are written, in huge pages where the system has them."""
    return torch.from_numpy(np.zeros(shape, dtype=np.float32))


def make_index(slots: np.ndarray) -> Index:
    return (
        slice(int(slots[0]), int(slots[-1]) + 1) if (np.diff(slots) == 1).all() else torch.from_numpy(slots)
    )


class Workspace:
    """Per-token tensors for `slot_count` slots. The first `saved_count` also hold what backward needs."""

    def __init__(self, decoder: FusedDecoder, slot_count: int, saved_count: int, first_layer: int) -> None:
        self.slot_count, self.saved_count, self.first_layer = slot_count, saved_count, first_layer
        layers, width = decoder.layers, decoder.hidden_size
        # Huge pages would round up the used part of every layer's keys and values.
        self.states = torch.empty(len(layers), 2, slot_count, layers[0].key_heads, layers[0].head_width)
        self.saved = allocate(len(layers) - first_layer, saved_count, decoder.saved_width)
        self.boundary = allocate(slot_count, width)
        """The input of `first_layer`, the lowest layer with an adapter. It is the same for every adapter."""
        self.outputs = allocate(slot_count, width)
        """The last layer's output, before the final norm."""


class Gradients:
    """The gradients on a workspace's first `slot_count` slots."""

    def __init__(self, workspace: Workspace, slot_count: int) -> None:
        # One adapter writes a part of each layer's slots, which huge pages would round up.
        shape = len(workspace.saved), 2, slot_count, *workspace.states.shape[3:]
        self.states = torch.frombuffer(mmap.mmap(-1, 4 * math.prod(shape)), dtype=torch.float32).view(shape)
        self.outputs = allocate(slot_count, workspace.outputs.shape[1])

    def clear_slots(self, slots: np.ndarray) -> None:
        self.states.index_fill_(2, torch.from_numpy(slots), 0)
        self.outputs.index_fill_(0, torch.from_numpy(slots), 0)


class FusedDecoder:
    def __init__(self, model: Any, windows: dict[int, int | None]) -> None:
        self.module = model.get_decoder()
        self.hidden_size: int = model.config.hidden_size
        self.layers = [FusedLayer(layer, windows[index]) for index, layer in enumerate(self.module.layers)]
        self.saved_width = get_saved_width(model.config)
        if platform.libc_ver()[0] == "glibc":
            # The replaced weights were allocated by loader threads, whose arenas this thread cannot reuse.
            ctypes.CDLL(None).malloc_trim(0)

    def copy_lora(self, adapter: str | None) -> AdapterWeights:
        return [layer.copy_lora(adapter) for layer in self.layers]

    @torch.inference_mode()
    def forward(
        self,
        spans: Sequence[TokenSpan],
        weights: dict[str | None, AdapterWeights],
        workspace: Workspace,
        save: bool,
        is_output: np.ndarray | None = None,
        boundary: Tensor | None = None,
    ) -> None:
        """Compute the spans' slots, and with `save` keep their activations.

        `is_output` marks the slots whose final state is read. Given `boundary`, the lower layers are skipped.
        """
        token_ids, batch, last_batch = self._plan_pass(spans, is_output)
        hidden = self.module.embed_tokens(token_ids) if boundary is None else boundary
        first = workspace.first_layer
        for index in range(0 if boundary is None else first, len(self.layers)):
            if save and index == first > 0:
                write_rows(workspace.boundary, batch.inputs.slots, hidden)
            saved = self._get_saved(workspace, index) if save and index >= first else None
            loras = {adapter: weights[adapter][index] for adapter, _ in batch.inputs.segments}
            current = last_batch if index == len(self.layers) - 1 else batch
            hidden = self.layers[index].forward(hidden, current, loras, workspace.states[index], saved)
        write_rows(workspace.outputs, last_batch.outputs.slots, hidden)

    @torch.no_grad()
    def backward(
        self,
        spans: Sequence[TokenSpan],
        weights: AdapterWeights,
        workspace: Workspace,
        gradients: Gradients,
        is_output: np.ndarray,
    ) -> None:
        """Backpropagate through saved slots. Every descendant that is not in `spans` must have been done."""
        _, batch, last_batch = self._plan_pass(spans, is_output)
        gradient, first = read_rows(gradients.outputs, last_batch.outputs.slots), workspace.first_layer
        for index in reversed(range(first, len(self.layers))):
            gradient = self.layers[index].backward(
                gradient,
                last_batch if index == len(self.layers) - 1 else batch,
                weights[index],
                workspace.states[index],
                gradients.states[index - first],
                self._get_saved(workspace, index),
                is_lowest=index == first,
            )

    def _get_saved(self, workspace: Workspace, index: int) -> Tensor:
        return workspace.saved[index - workspace.first_layer, :, : sum(self.layers[index].saved_widths)]

    def _plan_pass(
        self, spans: Sequence[TokenSpan], is_output: np.ndarray | None
    ) -> tuple[Tensor, Pass, Pass]:
        """Return the token ids, the pass of every layer but the last, and the last layer's."""
        token_ids, positions = torch.from_numpy(flatten_spans(spans)[0])
        cos, sin = (part[0, :, None] for part in self.module.rotary_emb(torch.empty(0), positions[None]))
        sin[..., : sin.shape[-1] // 2].neg_()
        rows = _plan_rows(spans)
        batch = Pass(rows, rows, cos, sin)
        if is_output is None or all(is_output[span.slots[0]] for span in spans):
            return token_ids, batch, batch
        # A span's outputs are a suffix of it. The pass's last token always counts, so there is one.
        counts = [int(is_output[span.slots].sum()) for span in spans]
        counts[-1] = counts[-1] or 1
        ends = np.cumsum([len(span.tokens) for span in spans])
        outputs = _plan_rows(
            [s._replace(tokens=s.tokens[-n:]) for s, n in zip(spans, counts, strict=True) if n]
        )
        outputs.indices = torch.from_numpy(
            np.concatenate([np.arange(e - n, e) for e, n in zip(ends, counts, strict=True)])
        )
        return token_ids, batch, replace(batch, outputs=outputs)


def _plan_rows(spans: Sequence[TokenSpan]) -> Rows:
    slots = np.concatenate([span.slots for span in spans])
    return Rows(make_index(slots), BlockPlan(spans, len(slots), torch.device("cpu")), flatten_spans(spans)[1])
