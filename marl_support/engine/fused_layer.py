"""A Llama decoder layer with a manual backward pass, which needs only a few saved activations per token."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu

from marl_support.engine.attention import (
    AttentionOptions,
    backpropagate_block_attention,
    compute_block_attention,
)
from marl_support.engine.blocks import BlockPlan
from marl_support.engine.projection import LoraWeights, Projection

type LayerLora = tuple[LoraWeights | None, ...]
"""An adapter's weights for each projection of one layer."""
type Index = slice | Tensor
QKV, OUTPUT, GATE_UP, DOWN = range(4)


def get_saved_widths(config: Any) -> list[int]:
    """Return the widths of what a layer saves per token, in the order in which `backward` names them."""
    hidden, heads = config.hidden_size, config.num_attention_heads
    query = heads * (getattr(config, "head_dim", None) or hidden // heads)
    return [hidden, query, query, hidden, 2 * config.intermediate_size, 1, 1]


def read_rows(tensor: Tensor, index: Index) -> Tensor:
    return tensor[index] if isinstance(index, slice) else tensor.index_select(0, index)


def write_rows(tensor: Tensor, index: Index, rows: Tensor) -> None:
    if isinstance(index, slice):
        tensor[index] = rows
    else:
        tensor.index_copy_(0, index, rows)


@dataclass
class Rows:
    """Some of a pass's tokens."""

    slots: Index
    plan: BlockPlan
    segments: list[tuple[str | None, slice]]
    indices: Tensor | None = None
    """Which of the pass's rows these are. None is all."""


@dataclass
class Pass:
    inputs: Rows
    outputs: Rows
    """The tokens that continue past this layer's keys and values. In the last layer they may be fewer."""
    cos: Tensor
    signed_sin: Tensor


class FusedLayer:
    def __init__(self, layer: Any, window: int | None) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self.head_width: int = attention.head_dim
        self.query_heads: int = attention.q_proj.out_features // self.head_width
        self.key_heads: int = attention.k_proj.out_features // self.head_width
        self._options = AttentionOptions(attention.scaling, window)
        self._norms = layer.input_layernorm, layer.post_attention_layernorm
        self.saved_widths = get_saved_widths(attention.config)
        self._projections = (
            Projection(attention, "q_proj", "k_proj", "v_proj"),
            Projection(attention, "o_proj"),
            Projection(mlp, "gate_proj", "up_proj"),
            Projection(mlp, "down_proj"),
        )

    def copy_lora(self, adapter: str | None) -> LayerLora:
        return tuple(projection.copy_lora(adapter) for projection in self._projections)

    def forward(
        self,
        hidden: Tensor,
        batch: Pass,
        loras: dict[str | None, LayerLora],
        states: Tensor,
        saved: Tensor | None,
    ) -> Tensor:
        """`hidden` may be overwritten. `states` is [2, slots, heads, width], and `saved` is [slots, columns].

        Consecutive slots beyond the end of `saved` are not saved.
        """
        inputs, outputs = batch.inputs, batch.outputs

        def project(index: int, values: Tensor, rows: Rows, residual: Tensor | None = None) -> Tensor:
            segments = [(loras[adapter][index], segment) for adapter, segment in rows.segments]
            return self._projections[index].forward(values, segments, residual)

        unit1, scale1 = _normalize(hidden, self._norms[0])
        heads = project(QKV, unit1 * self._norms[0].weight, inputs).unflatten(1, (-1, self.head_width))
        rotated = _rotate(heads[:, : -self.key_heads], batch, 1)
        query = rotated[:, : self.query_heads]
        write_rows(states[0], inputs.slots, rotated[:, self.query_heads :])
        write_rows(states[1], inputs.slots, heads[:, -self.key_heads :])
        if outputs.indices is not None:
            hidden, query = hidden[outputs.indices], query[outputs.indices]
        attended = compute_block_attention(outputs.plan, query, states[0], states[1], self._options).flatten(
            1
        )
        hidden = project(OUTPUT, attended, outputs, hidden)
        unit2, scale2 = _normalize(hidden, self._norms[1])
        gate_up = project(GATE_UP, unit2 * self._norms[1].weight, outputs)
        if saved is not None:
            values = unit1, query.flatten(1), attended, unit2, gate_up, scale1, scale2
            for column, value in zip(saved.split(self.saved_widths, 1), values, strict=True):
                _save_rows(column, (inputs if value is unit1 or value is scale1 else outputs).slots, value)
        gate, up = gate_up.chunk(2, 1)
        return project(DOWN, silu(gate).mul_(up), outputs, hidden)

    def backward(
        self,
        gradient: Tensor,
        batch: Pass,
        lora: LayerLora,
        states: Tensor,
        state_gradients: Tensor,
        saved: Tensor,
        is_lowest: bool,
    ) -> Tensor:
        """Add the gradients of `lora` and of the ancestors' `states`, and return the gradient on the input.

        `state_gradients` must already hold what later tokens add. If `is_lowest`, the result is invalid.
        """
        inputs, outputs, projections = batch.inputs, batch.outputs, self._projections
        unit1, query, attended, unit2, gate_up, scale1, scale2 = read_rows(saved, outputs.slots).split(
            self.saved_widths, 1
        )
        gate, up = gate_up.chunk(2, 1)
        activated = silu(gate)
        inner = projections[DOWN].backward(gradient, activated * up, lora[DOWN])
        gate_up_gradient = torch.empty(gate_up.shape)
        gate_gradient, up_gradient = gate_up_gradient.chunk(2, 1)
        torch.mul(inner, activated, out=up_gradient)
        torch.ops.aten.silu_backward.grad_input(inner.mul_(up), gate, grad_input=gate_gradient)
        normed = projections[GATE_UP].backward(gate_up_gradient, unit2 * self._norms[1].weight, lora[GATE_UP])
        gradient = _backpropagate_norm(normed, unit2, scale2, self._norms[1]).add_(gradient)

        attended_gradient = projections[OUTPUT].backward(gradient, attended, lora[OUTPUT])
        shape = (-1, self.head_width)
        query_gradient = backpropagate_block_attention(
            outputs.plan,
            attended_gradient.unflatten(1, shape),
            query.unflatten(1, shape),
            states,
            state_gradients,
            self._options,
        )
        if outputs.indices is not None:
            columns = saved.split(self.saved_widths, 1)
            unit1, scale1 = read_rows(columns[0], inputs.slots), read_rows(columns[-2], inputs.slots)
            gradient, query_gradient = (
                _scatter_rows(g, outputs.indices, len(unit1)) for g in (gradient, query_gradient)
            )
        key_gradient, value_gradient = (read_rows(g, inputs.slots) for g in state_gradients)
        unrotated = _rotate(torch.cat((query_gradient, key_gradient), 1), batch, -1)
        qkv_gradient = torch.cat((unrotated, value_gradient), 1).flatten(1)
        normed = unit1 * self._norms[0].weight
        if is_lowest:
            if qkv_lora := lora[QKV]:
                projections[QKV].add_lora_gradients(qkv_gradient, normed, qkv_lora)
            return gradient
        normed = projections[QKV].backward(qkv_gradient, normed, lora[QKV])
        return _backpropagate_norm(normed, unit1, scale1, self._norms[0]).add_(gradient)


def _save_rows(column: Tensor, slots: Index, rows: Tensor) -> None:
    write_rows(column, slots, rows[: len(column[slots])] if isinstance(slots, slice) else rows)


def _scatter_rows(rows: Tensor, indices: Tensor, row_count: int) -> Tensor:
    return rows.new_zeros(row_count, *rows.shape[1:]).index_copy_(0, indices, rows)


def _normalize(hidden: Tensor, norm: Any) -> tuple[Tensor, Tensor]:
    """Return the rows at a root mean square of 1, and the factor that scaled each."""
    scale = torch.linalg.vector_norm(hidden, dim=1, keepdim=True).square_()
    scale.div_(hidden.shape[1]).add_(norm.variance_epsilon).rsqrt_()
    return hidden * scale, scale


def _backpropagate_norm(gradient: Tensor, unit: Tensor, scale: Tensor, norm: Any) -> Tensor:
    gradient.mul_(norm.weight)
    return gradient.addcmul_(unit, (gradient * unit).mean(1, keepdim=True), value=-1).mul_(scale)


def _rotate(heads: Tensor, batch: Pass, direction: int) -> Tensor:
    """Apply the rotary embedding, or with `direction=-1` its transpose."""
    return (heads * batch.cos).addcmul_(heads.roll(heads.shape[2] // 2, 2), batch.signed_sin, value=direction)
