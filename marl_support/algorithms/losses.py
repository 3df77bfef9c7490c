"""One role's loss: the algorithm's token loss, with the KL and entropy terms."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from marl_support.algorithms.base import Algorithm, TokenBatch
from marl_support.engine import scoring
from marl_support.engine.sampling import Completion
from marl_support.envs import plugins
from marl_support.errors import UserError
from marl_support.policies.lora import LoraPolicy
from marl_support.records.tree import Sample
from marl_support.rollout.collector import Rollout

type TrainingSample = tuple[Sample, Completion]


class LossTotals(NamedTuple):
    loss: float
    kl: float
    token_count: int


def list_training_samples(rollouts: Sequence[Rollout], role: str) -> list[TrainingSample]:
    """What `role`'s adapter sampled in `rollouts`."""
    return [
        (rollout.tree.nodes[node_index].samples[role][sample_index], completion)
        for rollout in rollouts
        for (node_index, owner, sample_index), completion in rollout.completions.items()
        if owner == role
    ]


def select_loss_samples(algorithm: Algorithm, samples: Sequence[TrainingSample]) -> list[TrainingSample]:
    """The samples that have an advantage and a weight, less the tied ones where those can be skipped."""
    settings = algorithm.settings
    has_default_loss = type(algorithm).compute_token_loss is Algorithm.compute_token_loss
    has_zero_gradient = has_default_loss and not (settings.kl_coef or settings.entropy_coef)
    skips_tied = algorithm.skip_tied_samples or has_zero_gradient
    return [
        (sample, completion)
        for sample, completion in samples
        if sample.advantage is not None and sample.weight and (sample.advantage or not skips_tied)
    ]


def accumulate_gradients(
    algorithm: Algorithm,
    policy: LoraPolicy,
    role: str,
    reference: str | None,
    samples: Sequence[TrainingSample],
    tree_count: int,
    is_first_pass: bool = True,
) -> LossTotals:
    """Add the gradient of the mean loss per tree. Token losses are summed within a sample.

    The first pass replaces the sampler's log-probabilities with its own, which round differently in bfloat16.
    """
    settings, device = algorithm.settings, policy.backbone.device
    completions = [completion for _, completion in samples]
    advantages = torch.tensor([sample.advantage for sample, _ in samples], dtype=torch.float32, device=device)
    weights = torch.tensor([sample.weight / tree_count for sample, _ in samples], device=device)
    lengths = torch.tensor([len(completion.chosen) for completion in completions], device=device)
    kl_sum = torch.zeros((), device=device)
    first_pass: list[tuple[Tensor, Tensor, Tensor]] = []

    def compute_loss(scored: scoring.Scored) -> Tensor:
        old_log_probs = scored.log_prob.detach() if is_first_pass else scored.sampled_log_prob
        if is_first_pass:
            first_pass.append((scored.owner, scored.choice_index, old_log_probs))
        tokens = TokenBatch(scored.log_prob, old_log_probs, advantages[scored.owner], lengths[scored.owner])
        loss = _compute_token_loss(algorithm, tokens)
        if settings.kl_coef:
            kl = scored.kl()
            kl_sum.add_(kl.detach().sum())
            loss = loss + settings.kl_coef * kl
        if settings.entropy_coef:
            loss = loss - settings.entropy_coef * scored.entropy()
        return loss * weights[scored.owner]

    total = scoring.backward(
        policy.backbone,
        policy.tokenization,
        policy.get_adapter(role),
        completions,
        compute_loss,
        policy.get_temperature(role),
        reference if settings.kl_coef else None,
    )
    for columns in first_pass:
        for owner, choice_index, log_prob in zip(*(column.tolist() for column in columns), strict=True):
            completions[owner].log_probs[choice_index] = log_prob
    return LossTotals(total, kl_sum.item(), int(lengths.sum()))


def _compute_token_loss(algorithm: Algorithm, tokens: TokenBatch) -> Tensor:
    with plugins.wrap_user_errors(algorithm.compute_token_loss):
        loss = algorithm.compute_token_loss(tokens)
    if not (isinstance(loss, Tensor) and loss.shape == tokens.log_probs.shape and loss.requires_grad):
        raise UserError(
            f"{type(algorithm).__name__}.compute_token_loss must return one loss for each token, "
            "as a tensor that depends on tokens.log_probs."
        )
    return loss
