"""The policy's distribution over the next token, for the sampler and the update alike."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from marl_support.engine.tokenization import TokenMask, stack_masks, unpack_masks

BLOCKED_LOGIT = -1e30
"""It is finite, so that a blocked token's terms in an entropy or a KL are 0 and not NaN."""
SPARSE_FRACTION = 1 / 16
"""A mask that allows at most this fraction of the vocabulary gets logits for its own tokens only."""


class Head:
    def __init__(self, model: Any) -> None:
        config = model.config.get_text_config()
        self._layer = model.get_output_embeddings()
        self.vocabulary_size: int = self._layer.weight.shape[0]
        self.max_rows = max((2**22 if model.device.type == "cpu" else 2**26) // self.vocabulary_size, 128)
        """How many rows of logits exist at one time."""
        self._multiplier = getattr(config, "logit_scale", None) or 1
        self._divisor = getattr(config, "logits_scaling", None) or 1
        self._softcap = getattr(config, "final_logit_softcapping", None)
        self.is_sparse = lru_cache(maxsize=1024)(self._is_sparse)

    def _is_sparse(self, mask: TokenMask) -> bool:
        # On a GPU a second product costs more than the whole vocabulary does.
        if mask is None or not self._layer.weight.is_cpu:
            return False
        return int.from_bytes(mask).bit_count() <= SPARSE_FRACTION * self.vocabulary_size

    def compute_logits(self, hidden: Tensor, token_ids: Tensor | None = None) -> Tensor:
        """Return float32 logits for `token_ids`, or for the whole vocabulary."""
        if token_ids is None:
            logits = self._layer(hidden)
        else:
            bias = self._layer.bias
            logits = linear(hidden, self._layer.weight[token_ids], None if bias is None else bias[token_ids])
        logits = logits.float()
        if self._multiplier != self._divisor:
            logits = logits * (self._multiplier / self._divisor)
        return (logits / self._softcap).tanh() * self._softcap if self._softcap else logits

    def compute_log_probs(
        self, hidden: Tensor, masks: Sequence[TokenMask], temperature: float
    ) -> tuple[Tensor, Tensor | None]:
        """Return log-probabilities, [rows, candidates], and the candidates' sorted token ids.

        The ids are None when the candidates are the whole vocabulary.
        """
        distinct = {mask: index for index, mask in enumerate(dict.fromkeys(masks))}
        token_ids = allowed = None
        if all(map(self.is_sparse, distinct)):
            dense = unpack_masks(list(distinct), self.vocabulary_size)
            columns = np.flatnonzero(dense.any(0))
            token_ids, allowed = torch.from_numpy(columns), torch.from_numpy(dense[:, columns])
        elif list(distinct) != [None]:
            allowed = self._unpack_on_device(list(distinct), hidden.device)
        logits = self.compute_logits(hidden, token_ids)
        if temperature != 1:
            logits = logits / temperature
        if allowed is not None:
            blocked = (~allowed).float()
            rows = blocked if len(distinct) == 1 else blocked[[distinct[mask] for mask in masks]]
            logits = logits.add(rows, alpha=BLOCKED_LOGIT)
        return logits.log_softmax(-1), token_ids

    def _unpack_on_device(self, masks: Sequence[TokenMask], device: torch.device) -> Tensor:
        if device.type == "cpu":
            return torch.from_numpy(unpack_masks(masks, self.vocabulary_size))
        packed = torch.from_numpy(stack_masks(masks, self.vocabulary_size)).to(device)
        bits = packed[..., None] >> torch.arange(8, dtype=torch.uint8, device=device) & 1
        return bits.flatten(1)[:, : self.vocabulary_size].bool()
