"""The directions that dominate each adapted layer's input, which an optimiser can then scale down."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from marl_support.engine import trie
from marl_support.engine.adapters import AdapterSet
from marl_support.engine.executor import ModuleExecutor
from marl_support.engine.kv_cache import UpdateCache

CALIBRATION_TOKENS = 2048
MAX_DIRECTIONS = 128


class Whitening(NamedTuple):
    """The inverse of `I + C / mean eigenvalue of C` on the top eigenvectors of the second moment `C`."""

    directions: Tensor
    """Orthonormal columns."""
    reductions: Tensor
    """The fraction that is removed from the component along each direction."""

    def apply(self, rows: Tensor) -> Tensor:
        return torch.addmm(rows, (rows @ self.directions) * self.reductions, self.directions.T, alpha=-1)


def fit_whitening(inputs: Tensor) -> Whitening:
    """Each row counts equally, so that a few tokens with very large activations do not decide the result."""
    rows = normalize(inputs.float(), dim=1)
    with torch.random.fork_rng([rows.device] if rows.is_cuda else []):
        torch.manual_seed(0)
        _, singular_values, directions = torch.svd_lowrank(rows, min(MAX_DIRECTIONS, *rows.shape))
    eigenvalues = singular_values.square()
    return Whitening(directions, eigenvalues / (eigenvalues + len(rows) / rows.shape[1]))


@torch.no_grad()
def measure_whitening(adapters: AdapterSet, sequences: Sequence[list[int]]) -> dict[Tensor, Whitening]:
    """Return a whitening for every adapter's A matrices, from one pass of the base model over `sequences`."""
    token_trie, result = trie.Trie(), dict[Tensor, Whitening]()
    for sequence in sequences:
        token_trie.extend(None, trie.EMPTY, sequence)
    spans = next(token_trie.pop_pending(CALIBRATION_TOKENS))
    token_count = sum(len(span.tokens) for span in spans)
    latest: list[tuple[Tensor, Whitening]] = []

    def record_input(matrices: Sequence[Tensor], _: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        # Consecutive layers often read the same tensor.
        if not latest or latest[0][0] is not arguments[0]:
            latest[:] = [(arguments[0], fit_whitening(arguments[0].flatten(0, -2)[:token_count]))]
        result.update(dict.fromkeys(matrices, latest[0][1]))

    with ExitStack() as stack:
        for layer in adapters.lora_layers.values():
            matrices = [down for down, _, _ in layer.factors.values()]
            stack.enter_context(layer.register_forward_pre_hook(partial(record_input, matrices)))
        ModuleExecutor(adapters).forward(spans, UpdateCache({}))
    return result
