"""Where a pass finds the keys, values and hidden states of the tokens that came before it."""

from typing import Protocol

import torch
from torch import Tensor

type States = dict[tuple[int, str], Tensor]
HIDDEN = 0, "hidden"


class Cache(Protocol):
    def store(self, layer: int, kind: str, start: int, rows: Tensor) -> Tensor:
        """Put `rows` at slot `start`, and return the layer's states of that kind, by slot."""


class SamplerCache:
    """It is written in place, and carries no gradient. One extra slot receives a pass's padding rows."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.states: States = {}

    def store(self, layer: int, kind: str, start: int, rows: Tensor) -> Tensor:
        if (layer, kind) not in self.states:
            self.states[layer, kind] = rows.new_empty(self.capacity + 1, *rows.shape[1:])
        stored = self.states[layer, kind]
        stored[start : start + len(rows)] = rows
        return stored


class UpdateCache:
    """A shared prefix's states, followed by those of one pass."""

    def __init__(self, prefix_states: States) -> None:
        self.prefix_states = prefix_states
        self.states: States = {}

    def store(self, layer: int, kind: str, start: int, rows: Tensor) -> Tensor:
        stored = torch.cat((self.prefix_states[layer, kind], rows)) if start else rows
        # Activation checkpointing runs a layer twice. The first result is the one in the graph.
        self.states.setdefault((layer, kind), stored)
        return stored
