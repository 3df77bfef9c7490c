"""Rejection sampling: imitation of the team's own successful episodes."""

from collections import defaultdict
from collections.abc import Sequence

lazy from torch import Tensor

from marl_support.algorithms.advantages import TIE_TOLERANCE
from marl_support.algorithms.base import Algorithm, Metrics, TokenBatch
from marl_support.algorithms.probabilities import (
    WeightedValues,
    compute_sample_values,
    list_weighted_branches,
)
from marl_support.errors import UserError
from marl_support.records.tree import Tree
from marl_support.rollout.collector import Rollout
from marl_support.rollout.env_runner import EnvRunner


class RejectionSampling(Algorithm):
    """A sample's advantage is the fraction of the episodes through it that are accepted."""

    skip_tied_samples = True

    def validate_settings(self, runner: EnvRunner) -> None:
        if self.settings.credit == "role":
            raise UserError("algorithm=rejection_sampling accepts whole episodes. Set credit=team.")
        if self.get_branching().generations == 1 and not runner.env.defines_success:
            raise UserError(
                "This task defines no success, so algorithm=rejection_sampling accepts each tree's best "
                "episodes. Set num_generations=2 or more."
            )

    def compute_advantages(self, rollouts: Sequence[Rollout]) -> Metrics:
        metrics = defaultdict(list)
        for rollout in rollouts:
            fractions = _select_episodes(rollout.tree)
            node_fractions: dict[int | None, float] = {}
            for index, node in reversed(list(enumerate(rollout.tree.nodes))):
                if not (branches := list_weighted_branches(node)):
                    continue
                for branch, _ in branches:
                    branch.advantage = node_fractions.get(branch.child, fractions.get(id(branch), 0.0))
                accepted = WeightedValues([b.advantage or 0.0 for b, _ in branches], [w for _, w in branches])
                node_fractions[index] = accepted.mean
                for role, samples in node.samples.items():
                    sample_indices, values = compute_sample_values(node, role, accepted)
                    for sample_index, value in zip(sample_indices, values.values, strict=True):
                        samples[sample_index].advantage = value
            metrics["accepted_share"].append(node_fractions[0])
        return metrics

    def compute_token_loss(self, tokens: TokenBatch) -> Tensor:
        return -tokens.advantages * tokens.log_probs


def _select_episodes(tree: Tree) -> dict[int, float]:
    """1 or 0 by the `id` of each last branch. With no success defined, the best get 1 unless all tie."""
    leaves = [(branch, score) for branch, score, _ in tree.leaves()]
    if any(branch.success is not None for branch, _ in leaves):
        return {id(branch): float(bool(branch.success)) for branch, _ in leaves}
    scores = [score for _, score in leaves]
    threshold = max(max(scores) - TIE_TOLERANCE, min(scores) + TIE_TOLERANCE)
    return {id(branch): float(score > threshold) for branch, score in leaves}
