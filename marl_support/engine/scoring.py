"""The packed update: one pass over a trie of completions, with logits only where a token was chosen."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from marl_support.engine.backbone import Backbone
from marl_support.engine.devices import report_out_of_memory
from marl_support.engine.head import Head
from marl_support.engine.sampling import Completion
from marl_support.engine.tokenization import Tokenization, TokenMask
from marl_support.engine.trie import Encoded


@dataclass
class Scored:
    """Some chosen tokens under the current weights, in no particular order. Results have one value each."""

    owner: Tensor
    """The index of each token's completion."""
    choice_index: Tensor
    """Each token's index in its completion's `chosen`, `masks` and `log_probs`."""
    log_prob: Tensor
    sampled_log_prob: Tensor
    distributions: Tensor
    """Log-probabilities, [rows, candidate tokens]. Tokens with the same prefix and mask share a row."""
    ref_distributions: Tensor | None
    row: Tensor
    """Each token's row in `distributions`."""

    def kl(self) -> Tensor:
        assert self.ref_distributions is not None
        log_ratios = self.distributions - self.ref_distributions
        return torch.linalg.vecdot(self.distributions.exp(), log_ratios)[self.row]

    def entropy(self) -> Tensor:
        return -torch.linalg.vecdot(self.distributions.exp(), self.distributions)[self.row]


type Loss = Callable[[Scored], Tensor]
type Choice = tuple[int, int]
"""The index of a completion, and an index into its `chosen`."""


@dataclass
class _Row:
    slot: int
    mask: TokenMask
    choices: list[Choice]


@report_out_of_memory()
def backward(
    backbone: Backbone,
    tokenization: Tokenization,
    adapter: str | None,
    completions: Sequence[Completion],
    loss: Loss,
    temperature: float = 1.0,
    reference: str | None = None,
) -> float:
    """Add the gradient of `loss`, summed over every chosen token, and return that sum.

    Under `torch.no_grad()` it only computes the sum.
    """
    head, device = backbone.head, backbone.device
    owners = [index for index, completion in enumerate(completions) if completion.chosen]
    sequences = [completions[i].prompt + completions[i].tokens[: completions[i].chosen[-1]] for i in owners]
    first_outputs = [len(completions[i].prompt) - 1 for i in owners]
    sampled_by = adapter if any(completion.entropies for completion in completions) else None
    ref_hidden: dict[Choice, tuple[Tensor, int]] = {}
    if reference is not None:
        # The reference runs first: no other adapter may run between a pass and its backward.
        with torch.no_grad():
            for encoded in backbone.encode(reference, sequences, first_outputs, sampled_by):
                rows = _collect_rows(encoded, owners, completions)
                hidden = encoded.hidden[[row.slot for row in rows]]
                ref_hidden |= {choice: (hidden, i) for i, row in enumerate(rows) for choice in row.choices}
    total = torch.zeros((), device=device)
    for encoded in backbone.encode(adapter, sequences, first_outputs, sampled_by):
        rows = sorted(_collect_rows(encoded, owners, completions), key=lambda row: head.is_sparse(row.mask))
        hidden = encoded.hidden.index_select(0, torch.tensor([row.slot for row in rows], device=device))
        # Logits exist for one chunk at a time. Only their gradient on the hidden states is kept.
        gradients, start = [], 0
        for _, group in itertools.groupby(rows, key=lambda row: head.is_sparse(row.mask)):
            for chunk in itertools.batched(group, head.max_rows, strict=False):
                states = hidden[start : start + len(chunk)].detach().requires_grad_()
                start += len(chunk)
                ref_states = (
                    _gather_rows([ref_hidden[row.choices[0]] for row in chunk]) if ref_hidden else None
                )
                value = loss(_score_rows(head, chunk, states, ref_states, completions, temperature)).sum()
                total += value.detach()
                if torch.is_grad_enabled():
                    value.backward()
                    gradients.append(states.grad)
        if gradients:
            hidden.backward(torch.cat(gradients))  # type: ignore[arg-type]
    return total.item()


def _collect_rows(encoded: Encoded, owners: Sequence[int], completions: Sequence[Completion]) -> list[_Row]:
    choices: dict[tuple[int, TokenMask], list[Choice]] = defaultdict(list)
    for member, path in zip(encoded.members, encoded.paths, strict=True):
        completion = completions[owner := owners[member]]
        slots = path[len(completion.prompt) - 1 :].tolist()
        for index, (position, mask) in enumerate(zip(completion.chosen, completion.masks, strict=True)):
            choices[slots[position], mask].append((owner, index))
    return [_Row(slot, mask, shared) for (slot, mask), shared in choices.items()]


def _gather_rows(sources: Sequence[tuple[Tensor, int]]) -> Tensor:
    groups = (list(group) for _, group in itertools.groupby(sources, key=lambda source: id(source[0])))
    return torch.cat([group[0][0][[index for _, index in group]] for group in groups])


def _score_rows(
    head: Head,
    rows: Sequence[_Row],
    hidden: Tensor,
    ref_hidden: Tensor | None,
    completions: Sequence[Completion],
    temperature: float,
) -> Scored:
    masks = [row.mask for row in rows]
    log_probs, token_ids = head.compute_log_probs(hidden, masks, temperature)
    ref_log_probs = None if ref_hidden is None else head.compute_log_probs(ref_hidden, masks, temperature)[0]
    table = [
        (row_index, owner, index, completions[owner].tokens[completions[owner].chosen[index]])
        for row_index, row in enumerate(rows)
        for owner, index in row.choices
    ]
    sampled = torch.tensor([completions[o].log_probs[i] for _, o, i, _ in table], device=hidden.device)
    row, owner, choice_index, tokens = torch.tensor(table, device=hidden.device).T.contiguous()
    columns = tokens if token_ids is None else torch.searchsorted(token_ids, tokens)
    log_prob = log_probs.flatten().gather(0, row * log_probs.shape[1] + columns)
    return Scored(owner, choice_index, log_prob, sampled, log_probs, ref_log_probs, row)
