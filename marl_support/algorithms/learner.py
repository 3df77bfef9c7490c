"""One set of trainable weights with an optimiser of its own."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from marl_support import distributed
from marl_support.algorithms.muon import Muon
from marl_support.engine.backbone import Backbone
from marl_support.engine.whitening import Whitening
from marl_support.errors import UserError

MUON_MOMENTUM = 0.5
MUON_DOWN_FACTOR, MUON_UP_FACTOR = 5 / 3, 5
"""Multipliers of the learning rate for LoRA's A and B. They put Muon's useful rates in AdamW's range."""


class Learner:
    def __init__(
        self, adapter: str, backbone: Backbone, extra_parameters: Mapping[str, Tensor] = frozendict()
    ) -> None:
        self.adapter, self.backbone = adapter, backbone
        self.named_parameters: dict[str, Tensor] = {
            **backbone.get_named_parameters(adapter),
            **extra_parameters,
        }
        self.parameters = list(self.named_parameters.values())
        self.reference: str | None = None
        """The adapter that holds the weights from which RL started."""
        self.optimizer: torch.optim.Optimizer = torch.optim.AdamW(
            self.parameters, betas=(0.9, 0.98), weight_decay=0.0, fused=True
        )
        self._state_names: tuple[str, ...] = ("step", "exp_avg", "exp_avg_sq")

    def switch_to_muon(self, whitening: Mapping[Tensor, Whitening]) -> None:
        """Replace AdamW, before the first step."""
        down, up = self.parameters[::2], self.parameters[1::2]
        groups = [
            {"params": down, "lr_factor": MUON_DOWN_FACTOR},
            {"params": up, "lr_factor": MUON_UP_FACTOR},
        ]
        self.optimizer = Muon(groups, momentum=MUON_MOMENTUM, weight_decay=0.0, whitening=whitening)
        self._state_names = ("momentum",)

    def add_reference(self) -> None:
        self.reference = f"{self.adapter}_reference"
        self.backbone.add_copy(self.reference, self.adapter)

    def reset_for_rl(self) -> None:
        """RL starts with a fresh optimiser, and the current weights become the reference."""
        self.optimizer.state.clear()
        if self.reference:
            self.backbone.copy_weights(self.reference, self.adapter)

    def clip_gradients(self, max_norm: float | None) -> float:
        """Sum the gradients over the processes and clip them. Return their norm before clipping."""
        distributed.all_reduce_gradients(self.parameters)
        norm = torch.nn.utils.clip_grad_norm_(self.parameters, max_norm or math.inf, foreach=True).item()
        if not math.isfinite(norm):
            raise UserError(
                f"The loss of {self.adapter} is not finite, so training stopped before this update. "
                "Lower the learning rate, or check the size of the rewards."
            )
        return norm

    def step_optimizer(self, learning_rate: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate * group.get("lr_factor", 1)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def apply_gradients(self, learning_rate: float, max_norm: float | None) -> None:
        self.clip_gradients(max_norm)
        self.step_optimizer(learning_rate)

    def _get_weights(self) -> dict[str, Tensor]:
        reference = self.backbone.get_named_parameters(self.reference) if self.reference else {}
        return {
            f"{self.adapter}/{kind}/{name}": weight
            for kind, weights in (("weight", self.named_parameters), ("reference", reference))
            for name, weight in weights.items()
        }

    def get_state(self) -> dict[str, Tensor]:
        """Tensors by `ADAPTER/KIND/PARAMETER`. Before the optimiser's first step, its entries are zero."""
        state = {name: weight.detach() for name, weight in self._get_weights().items()}
        for name, weight in self.named_parameters.items():
            moments = self.optimizer.state.get(weight) or {
                kind: weight.new_zeros(() if kind == "step" else weight.shape) for kind in self._state_names
            }
            state |= {f"{self.adapter}/{kind}/{name}": moments[kind] for kind in self._state_names}
        return state

    @torch.no_grad()
    def load_state(self, state: Mapping[str, Tensor]) -> None:
        for name, weight in self._get_weights().items():
            if state[name].shape != weight.shape:
                raise UserError(
                    f"The checkpoint's {name} has the shape {list(state[name].shape)}, "
                    f"but this run needs {list(weight.shape)}."
                )
            weight.copy_(state[name])
        names = {weight: name for name, weight in self.named_parameters.items()}
        weights = (weight for group in self.optimizer.param_groups for weight in group["params"])
        moments = {
            index: {kind: state[f"{self.adapter}/{kind}/{names[weight]}"] for kind in self._state_names}
            for index, weight in enumerate(weights)
        }
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})


def get_schedule_factor(step: int, steps: int, warmup_share: float, decay_share: float) -> float:
    """The learning rate's factor: a linear warm-up over the first steps, and a linear decay over the last."""
    warmup = (step + 1) / max(warmup_share * steps, 1)
    decay = (steps - step) / max(decay_share * steps, 1)
    return min(warmup, 1.0, decay)
