"""Muon with float32 orthogonalisation, and an optional whitening of each layer's input.

`torch.optim.Muon` always orthogonalises in bfloat16, which a CPU without AVX512-BF16 has to emulate.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from marl_support.engine.whitening import Whitening

NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEPS = 5


def orthogonalize(matrices: Tensor) -> Tensor:
    """Move the singular values of each matrix in a batch close to 1 by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices


class Muon(torch.optim.Optimizer):
    """With the defaults, the update of `torch.optim.Muon(adjust_lr_fn="match_rms_adamw")`."""

    def __init__(
        self,
        matrices: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0.95,
        weight_decay: float = 0.1,
        whitening: Mapping[Tensor, Whitening] = frozendict(),
    ) -> None:
        super().__init__(matrices, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})
        self.whitening = whitening

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights_by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    weights_by_shape[weight.shape, weight.device].append(weight)
            for (shape, _), weights in weights_by_shape.items():
                updates = torch.stack([self._advance_momentum(one, group["momentum"]) for one in weights])
                for weight, update in zip(weights, orthogonalize(updates), strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.add_(update, alpha=-0.2 * group["lr"] * max(shape) ** 0.5)

    def _advance_momentum(self, weight: Tensor, momentum: float) -> Tensor:
        """Return the whitened Nesterov direction."""
        assert weight.grad is not None
        state = self.state[weight]
        if not state:
            state["momentum"] = torch.zeros_like(weight)
        direction = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - momentum), momentum)
        return self.whitening[weight].apply(direction) if weight in self.whitening else direction
