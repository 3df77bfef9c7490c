"""Linear layers that apply a different LoRA adapter to each segment of a flat row of tokens."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from peft.tuners.lora import Linear as PeftLinear
from torch import Tensor, nn

# On packed weights oneDNN is faster than torch's BLAS, most of all for few rows. Its operators are private.
ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    and all(hasattr(torch.ops.mkldnn, name) for name in ("_linear_pointwise", "_reorder_linear_weight"))
)


def compute_onednn_linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def round_up_rows(token_count: int) -> int:
    """Keep the number of distinct shapes small: each makes oneDNN compile kernels and fragments the heap."""
    step = 1 << max(token_count.bit_length() - 5, 2)
    return -(-token_count // step) * step


def pack_weight(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 64)


class _OnednnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(rows if weight.requires_grad else None, weight)
        return compute_onednn_linear(rows, packed, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), gradient = context.saved_tensors, gradients[0].contiguous()
        weight_gradient = None
        if rows is not None:
            weight_gradient = compute_onednn_linear(
                rows.flatten(0, -2).T.contiguous(), gradient.flatten(0, -2).T, None
            ).T
        return compute_onednn_linear(gradient, weight.T, None), weight_gradient, None, None


def enable_onednn(layer: nn.Module) -> None:
    """Run a float32 CPU layer on oneDNN, if `ONEDNN` is set. Frozen weights are pre-packed."""
    if not (
        ONEDNN and type(layer) is nn.Linear and layer.weight.is_cpu and layer.weight.dtype == torch.float32
    ):
        return
    weight, bias = layer.weight, layer.bias
    if bias is not None and bias.requires_grad:
        return
    packed = weight.detach() if weight.requires_grad else pack_weight(weight)

    def forward(input: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            return _OnednnLinear.apply(input, weight, packed, bias)
        return compute_onednn_linear(input, packed, bias)

    layer.forward = forward  # type: ignore[method-assign]


@dataclass
class Route:
    """Which adapter serves which rows. It must not change until the pass's backward has finished."""

    segments: list[tuple[str | None, slice]] = field(default_factory=list)
    rank_mask: Tensor | None = None
    """If set, layers use `stacked`. It is [rows, stacked ranks], and 1 at the ranks of each row's adapter."""


class RoutedLora(PeftLinear):
    """PEFT creates, saves and loads these layers. This class replaces only the forward pass."""

    stacked: tuple[Tensor, ...]
    """Several adapters' A and scaled B, concatenated along the rank."""

    def connect(self, route: Route, peft_keys: Mapping[str, str]) -> None:
        self.route = route
        self.base_forward = self.base_layer.forward
        self.factors = {
            name: (self.lora_A[key].weight, self.lora_B[key].weight, self.scaling[key])
            for name, key in peft_keys.items()
            if key in self.lora_A
        }

    def forward(self, x: Tensor) -> Tensor:
        rows, segments = x.reshape(-1, x.shape[-1]), self.route.segments
        output = self.base_forward(rows)
        if output._is_view() and torch.is_grad_enabled():
            output = output.clone()
        if self.route.rank_mask is not None:
            down, up = self.stacked
            output.addmm_((rows @ down.T).mul_(self.route.rank_mask), up.T)
            return output.view(*x.shape[:-1], -1)
        for adapter, segment in segments:
            if adapter in self.factors:
                down, up, scale = self.factors[adapter]
                source, target = (rows, output) if len(segments) == 1 else (rows[segment], output[segment])
                target.addmm_(source @ down.to(x.dtype).T, up.to(x.dtype).T, alpha=scale)
        return output.view(*x.shape[:-1], -1)
