"""An episode that a client steps one action at a time. It is immutable, so a failed step changes nothing."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from marl_support.engine.sampling import Generation
from marl_support.envs.protocol import Player, Split, Step
from marl_support.errors import CallFailed
from marl_support.policies.base import Request
from marl_support.records.tree import Node, Tree
from marl_support.rollout.collector import (
    compute_returns,
    get_expert_decision,
    make_branch,
    make_sample,
    record_request,
)
from marl_support.rollout.env_runner import EnvRunner, EpisodeState, JointAction

ENV_LOCK = threading.Lock()
"""Held while an environment may run a model or a user's reward, which need not be thread-safe."""


class StepRecord(NamedTuple):
    actions: Mapping[str, str]
    step: Step
    before: EpisodeState | None
    """The state in which the roles acted. Only an evaluation keeps it."""


@dataclass(frozen=True, slots=True)
class Episode:
    runner: EnvRunner
    current: EpisodeState
    labels: Mapping[str, str]
    scripted_players: Mapping[str, Player]
    """The roles that the server plays."""
    role: str
    """The client's role that acts now, or that acted last once the episode is done."""
    includes_view: bool = False
    is_evaluation: bool = False
    pending_actions: Mapping[str, str] = field(default_factory=dict)
    """Actions that wait for those of the other roles of a simultaneous turn."""
    history: tuple[StepRecord, ...] = ()
    is_unjudged: bool = False
    done: bool = False

    @classmethod
    def start(
        cls,
        runner: EnvRunner,
        seed: int,
        split: Split,
        scripted_players: Mapping[str, Player],
        includes_view: bool = False,
        is_evaluation: bool = False,
    ) -> Self:
        env, current = runner.env, runner.reset(seed, split)
        role = next((role for role in env.roles if role not in scripted_players), env.roles[0])
        labels = {name: str(value) for name, value in env.labels(current.state).items()}
        return cls(runner, current, labels, scripted_players, role, includes_view, is_evaluation)._advance()

    def make_request(self) -> Request:
        return self.runner.make_request(self.current, self.role)

    def apply_action(self, text: str) -> Self:
        """Apply the client's action, and every scripted one up to its next. Raises `CallFailed`."""
        return replace(self, pending_actions={**self.pending_actions, self.role: text})._advance()

    def build_tree(self) -> Tree:
        """A finished evaluation episode, as the collector records it in process."""
        runner, nodes = self.runner, list[Node]()
        for actions, step, before in self.history:
            assert before is not None
            nodes.append(node := Node(before.turn, {}))
            for role, text in actions.items():
                request = runner.make_request(before, role)
                record_request(node, request, runner.env.channels)
                expert_decision = get_expert_decision(runner.env, before.state, request.observation)
                sample = make_sample(runner.env, before.state, role, Generation(text), expert_decision)
                node.samples[role] = [sample]
            branch = make_branch(dict.fromkeys(actions, 0), step)
            branch.child = len(nodes) if len(nodes) < len(self.history) else None
            branch.unjudged = self.is_unjudged
            node.branches.append(branch)
        tree = Tree(self.current.seed, nodes, dict(self.labels))
        compute_returns(tree)
        return tree

    def _advance(self) -> Self:
        """Step until the episode is done or a role of the client has to act."""
        episode, runner, players = self, self.runner, self.scripted_players
        while not episode.done:
            current, pending = episode.current, episode.pending_actions
            roles = runner.env.movers(current.state)
            for role in roles:
                if role not in pending and role not in players:
                    return replace(episode, role=role)
            actions = {
                role: pending[role] if role in pending else players[role](runner.observe(current, role))
                for role in roles
            }
            episode = episode._step(JointAction(current, actions))
        return episode

    def _step(self, action: JointAction) -> Self:
        runner = self.runner
        with ENV_LOCK:
            (rule_step,) = runner.step_without_llm([action])
        (judged_step,) = runner.postprocess_steps([rule_step])
        if judged_step is None and not self.is_evaluation:
            raise CallFailed("The judge gave no usable answer.")
        step = judged_step or rule_step
        done = not runner.should_continue(self.current, step)
        current = (
            replace(self.current, state=step.state) if done else runner.apply_transitions([(action, step)])[0]
        )
        if current is None:
            raise CallFailed("The transition's model gave no usable answer.")
        record = StepRecord(action.texts, step, self.current if self.is_evaluation else None)
        return replace(
            self,
            current=current,
            pending_actions={},
            history=(*self.history, record),
            is_unjudged=self.is_unjudged or judged_step is None,
            done=done,
        )
