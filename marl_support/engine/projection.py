"""Linear layers that read the same input, as one frozen matrix with a manual backward pass."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from marl_support.engine import linear


class LoraPart(NamedTuple):
    """The adapter of one linear layer within a projection."""

    ranks: slice
    columns: slice
    scaled_up: Tensor
    """A copy of `scale * B.T`."""
    scale: float
    down_parameter: nn.Parameter
    up_parameter: nn.Parameter


class LoraWeights(NamedTuple):
    down: Tensor
    """A copy of the parts' A matrices, concatenated along the rank."""
    parts: list[LoraPart]

    def is_equal(self, other: LoraWeights) -> bool:
        pairs = zip(self.parts, other.parts, strict=True)
        return self.down.equal(other.down) and all(a.scaled_up.equal(b.scaled_up) for a, b in pairs)


class Projection:
    def __init__(self, parent: nn.Module, *names: str) -> None:
        self._parent, self._names = parent, names
        layers: list[Any] = [getattr(parent, name) for name in names]
        self._widths = [layer.out_features for layer in layers]
        # [inputs, outputs] is the faster layout for the few rows of a decoding step.
        self._weight = torch.cat([layer.weight.T for layer in layers], 1).contiguous()
        self._bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers])
        for layer, view in zip(layers, self._weight.split(self._widths, 1), strict=True):
            layer.weight.data = view.T  # The model keeps no second copy.
        self._packed = linear.pack_weight(self._weight.T.contiguous()) if linear.ONEDNN else None

    def copy_lora(self, adapter: str | None) -> LoraWeights | None:
        parts: list[LoraPart] = []
        rank = column = 0
        for name, width in zip(self._names, self._widths, strict=True):
            if factors := getattr(getattr(self._parent, name), "factors", {}).get(adapter):
                down, up, scale = factors
                ranks, columns = slice(rank, rank := rank + len(down)), slice(column, column + width)
                parts.append(LoraPart(ranks, columns, (up.detach() * scale).T.contiguous(), scale, down, up))
            column += width
        return (
            LoraWeights(torch.cat([part.down_parameter.detach() for part in parts]), parts) if parts else None
        )

    def forward(
        self,
        inputs: Tensor,
        segments: Sequence[tuple[LoraWeights | None, slice]],
        residual: Tensor | None = None,
    ) -> Tensor:
        """Apply each segment's adapter to its rows. `residual` is added, and may be overwritten."""
        if self._packed is not None:
            output = _multiply_padded(inputs, self._packed)
            output = output if residual is None else residual.add_(output)
        else:
            output = inputs @ self._weight if residual is None else residual.addmm_(inputs, self._weight)
        if self._bias is not None:
            output += self._bias
        for lora, rows in segments:
            if lora:
                reduced = inputs[rows] @ lora.down.T
                for part in lora.parts:
                    output[rows, part.columns].addmm_(reduced[:, part.ranks], part.scaled_up)
        return output

    def backward(self, gradient: Tensor, inputs: Tensor, lora: LoraWeights | None) -> Tensor:
        """Add the adapter's gradients, and return the gradient on `inputs`."""
        result = (
            gradient @ self._weight.T if self._packed is None else _multiply_padded(gradient, self._weight)
        )
        return result.addmm_(self.add_lora_gradients(gradient, inputs, lora), lora.down) if lora else result

    def add_lora_gradients(self, gradient: Tensor, inputs: Tensor, lora: LoraWeights) -> Tensor:
        """Return the gradient on the low-rank activations."""
        reduced = inputs @ lora.down.T
        reduced_gradient = torch.cat([gradient[:, part.columns] @ part.scaled_up.T for part in lora.parts], 1)
        down_gradient = reduced_gradient.T @ inputs
        for part in lora.parts:
            up_gradient = reduced[:, part.ranks].T @ gradient[:, part.columns]
            _accumulate_gradient(part.down_parameter, down_gradient[part.ranks], 1)
            _accumulate_gradient(part.up_parameter, up_gradient.T, part.scale)
        return reduced_gradient


def _multiply_padded(rows: Tensor, weight: Tensor) -> Tensor:
    padding = linear.round_up_rows(len(rows)) - len(rows)
    padded = pad(rows, (0, 0, 0, padding)) if padding else rows.contiguous()
    return linear.compute_onednn_linear(padded, weight, None)[: len(rows)]


def _accumulate_gradient(parameter: nn.Parameter, gradient: Tensor, scale: float) -> None:
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    parameter.grad.add_(gradient, alpha=scale)
