"""The base of algorithms whose advantages are the one-step TD errors of critics."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from statistics import fmean, pstdev
from typing import Any

from marl_support.algorithms.base import Algorithm, Metrics
from marl_support.engine.settings import LoraSettings
from marl_support.errors import UserError
from marl_support.records.tree import Tree
from marl_support.rollout.collector import Rollout
from marl_support.rollout.env_runner import EnvRunner
lazy from marl_support import distributed
lazy from marl_support.algorithms.critic import Critic
lazy from marl_support.policies.lora import LoraPolicy


def count_turns(tree: Tree) -> int:
    """The turns in a tree that is a chain, or a single turn with one episode for each branch."""
    return (tree.nodes[-1].turn + 1) * max(sum(not branch.excluded for branch in tree.nodes[0].branches), 1)


class ActorCriticAlgorithm(Algorithm):
    """A subclass implements `select_critic_policies`."""

    uses_buffer = True

    @abstractmethod
    def select_critic_policies(self, policies: Mapping[str, LoraPolicy]) -> Mapping[str | None, LoraPolicy]:
        """The policy whose base model each critic uses, by the role that it serves. None is the team."""

    def get_default_generations(self) -> int:
        return 1

    def validate_settings(self, runner: EnvRunner) -> None:
        branching, name = self.get_branching(), self.settings.algorithm.name
        if branching.generations > 1 and (runner.max_turns > 1 or runner.env.sequential):
            raise UserError(
                f"algorithm={name} draws one sample for each role and turn when an episode has several "
                "actions. Set num_generations=1."
            )
        if branching.generations > 1 and branching.merge_decisions:
            raise UserError(f"algorithm={name} counts every episode once. Set merge_decisions=false.")
        if branching.generations > 1 and branching.cross:
            raise UserError(f"algorithm={name} pairs samples by index. Set joint_mode=aligned.")

    def create_state(
        self, roles: Sequence[str], policies: Mapping[str, LoraPolicy], lora: LoraSettings
    ) -> None:
        self.trained_roles = list(policies)
        self.critics = [
            Critic(role, roles, policy, lora, self.settings)
            for role, policy in self.select_critic_policies(policies).items()
        ]

    def compute_advantages(self, rollouts: Sequence[Rollout]) -> Metrics:
        self.turn_count = distributed.all_reduce_sum(sum(count_turns(rollout.tree) for rollout in rollouts))
        metrics = {
            f"critic/{critic.name}/loss": critic.accumulate_gradients(rollouts, self.turn_count)
            for critic in self.critics
        }
        if self.settings.advantage_normalization:
            for role in self.trained_roles:
                self._normalize_advantages(rollouts, role)
        return metrics

    def _normalize_advantages(self, rollouts: Sequence[Rollout], role: str) -> None:
        """Centre and scale `role`'s advantages over the whole buffer."""
        samples = [
            rollout.tree.nodes[node_index].samples[role][sample_index]
            for rollout in rollouts
            for node_index, owner, sample_index in rollout.completions
            if owner == role
        ]
        scored = [(sample, sample.advantage) for sample in samples if sample.advantage is not None]
        advantages = distributed.gather_objects([advantage for _, advantage in scored])
        if len(advantages) > 1:
            mean, scale = fmean(advantages), max(pstdev(advantages), self.settings.advantage_floor)
            for sample, advantage in scored:
                sample.advantage = (advantage - mean) / scale

    def assign_loss_weights(self, tree: Tree) -> None:
        """Every episode counts once, so the samples keep their weights."""

    def update_state(self, learning_rate_factor: float) -> None:
        for critic in self.critics if self.turn_count else ():
            critic.learner.apply_gradients(
                self.settings.critic_learning_rate * learning_rate_factor, self.settings.max_grad_norm
            )

    def get_state(self) -> dict[str, Any]:
        return {
            name: tensor for critic in self.critics for name, tensor in critic.learner.get_state().items()
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        for critic in self.critics:
            critic.learner.load_state(state)
