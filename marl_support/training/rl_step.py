"""One RL step of the native engine, for every algorithm."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from marl_support import distributed
from marl_support.algorithms.actor_critic import count_turns
from marl_support.algorithms.base import Algorithm
from marl_support.algorithms.learner import get_schedule_factor
from marl_support.envs import plugins
from marl_support.policies.base import Team, make_scripted_team
from marl_support.policies.lineup import Lineup
from marl_support.records.tree import Tree
from marl_support.rollout.collector import Rollout, collect_rollouts
from marl_support.rollout.env_runner import EnvRunner
from marl_support.training.actors import Actors
from marl_support.training.scenarios import get_scenario_seeds
from marl_support.training.settings import TrainSettings


class StepResult(NamedTuple):
    trees: Sequence[Tree]
    """From all processes."""
    token_count: int
    metrics: dict[str, float]


@dataclass
class RlTrainer:
    settings: TrainSettings
    runner: EnvRunner
    lineup: Lineup
    actors: Actors
    algorithm: Algorithm

    def __post_init__(self) -> None:
        for policy in self.actors.policies.values():
            policy.backbone.expects_updates = True

    def run_step(self, step: int, step_count: int, first_tree: int) -> StepResult:
        """Collect trees, starting at index `first_tree` of the scenario stream, and update the team."""
        settings, algorithm, progress = self.settings, self.algorithm, step / step_count
        team, learning_roles = self._select_team(progress)

        tokens_before = self.lineup.count_tokens()
        collect = self._fill_buffer if algorithm.uses_buffer else self._collect_batch
        rollouts = collect(team, learning_roles, first_tree, progress)
        token_count = distributed.all_reduce_sum(self.lineup.count_tokens() - tokens_before)

        scored = [rollout for rollout in rollouts if not rollout.tree.failed]
        metrics = self._compute_advantages(scored)

        factor = get_schedule_factor(step, step_count, settings.warmup_share, settings.decay_share)
        learning_rates = {
            role: factor * (settings.get_role(role).learning_rate or settings.learning_rate)
            for role in learning_roles
        }
        tree_count = distributed.all_reduce_sum(len(scored))
        metrics |= self.actors.update_by_rl(
            algorithm, scored, tree_count, learning_rates, settings.update_epochs
        )
        with plugins.wrap_user_errors(algorithm.update_state):
            algorithm.update_state(factor)

        trees = distributed.gather_objects([rollout.tree for rollout in rollouts])
        return StepResult(trees, token_count, metrics)

    def _select_team(self, progress: float) -> tuple[Team, list[str]]:
        """The team and the roles that learn, when the fraction `progress` of the steps is done."""
        team, learning_roles = dict(self.lineup.team), []
        for name in self.actors.adapters:
            role = self.settings.get_role(name)
            if progress < role.trains[0]:
                team[name] = make_scripted_team(self.runner.env, role.player)[name]
            elif progress < role.trains[1]:
                learning_roles.append(name)
        return team, learning_roles

    def _compute_advantages(self, rollouts: Sequence[Rollout]) -> dict[str, float]:
        algorithm = self.algorithm
        with plugins.wrap_user_errors(algorithm.compute_advantages):
            if algorithm.get_state():
                self.actors.before_update()
            metrics = algorithm.compute_advantages(rollouts) or {}
            for rollout in rollouts:
                algorithm.assign_loss_weights(rollout.tree)
        return distributed.all_reduce_means(metrics)

    def _collect_trees(self, team: Team, indices: Sequence[int], progress: float) -> list[Rollout]:
        env, seed = self.runner.env, self.settings.seed
        scenario_seeds = [get_scenario_seeds(env, f"rl {seed}", index, 1)[0] for index in indices]
        sampling_seeds = [f"{seed} {index}" for index in indices]
        branching = self.algorithm.get_branching()
        return collect_rollouts(
            self.runner, team, scenario_seeds, "train", branching, sampling_seeds, progress
        )

    def _collect_batch(
        self, team: Team, learning_roles: Sequence[str], first_tree: int, progress: float
    ) -> list[Rollout]:
        indices = distributed.get_local_shard(range(first_tree, first_tree + self.settings.trees_per_step))
        if not (self.settings.lineup.freezes_partners and learning_roles):
            return self._collect_trees(team, indices, progress)
        # Each tree trains one role. Its partners keep the weights from which RL started.
        rollouts: dict[int, Rollout] = {}
        for offset, role in enumerate(learning_roles):
            own_indices = [index for index in indices if index % len(learning_roles) == offset]
            partners = {
                name: adapter for name, adapter in self.actors.get_references().items() if name != role
            }
            with self.lineup.substitute_adapters(partners):
                collected = self._collect_trees(team, own_indices, progress)
            for index, rollout in zip(own_indices, collected, strict=True):
                rollout.completions = {key: one for key, one in rollout.completions.items() if key[1] == role}
                rollouts[index] = rollout
        return [rollouts[index] for index in indices]

    def _fill_buffer(
        self, team: Team, learning_roles: Sequence[str], first_tree: int, progress: float
    ) -> list[Rollout]:
        """Whole episodes, until they hold `rollout_buffer_size` turns or the epoch ends."""
        capacity = self.settings.rollout_buffer_size
        epoch_size = self.runner.env.get_split_size("train") or self.settings.epoch_size
        epoch_end = (first_tree // epoch_size + 1) * epoch_size
        rollouts: list[Rollout] = []
        turn_counts: list[int] = []
        while sum(turn_counts) < capacity and (start := first_tree + len(turn_counts)) < epoch_end:
            longest = max(
                turn_counts, default=self.runner.max_turns * self.algorithm.get_branching().generations
            )
            stop = min(start + math.ceil((capacity - sum(turn_counts)) / longest), epoch_end)
            collected = self._collect_trees(team, distributed.get_local_shard(range(start, stop)), progress)
            turn_counts += distributed.gather_objects([count_turns(rollout.tree) for rollout in collected])
            rollouts += collected
        return rollouts
