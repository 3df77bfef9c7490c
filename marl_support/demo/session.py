"""One episode, run an action at a time, in which a person may play a role or a party outside the team."""

import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import msgspec

from marl_support.engine.sampling import Generation
from marl_support.envs.protocol import Control, Environment, Player, Step
from marl_support.errors import UserError
from marl_support.policies.base import ScriptedPolicy, Team
from marl_support.records.tree import Node, Tree
from marl_support.rollout.collector import make_branch, make_sample, record_request
from marl_support.rollout.env_runner import EnvRunner, EpisodeState, JointAction

MAX_INPUT_LENGTH = 4000
MODEL_LOCK = threading.Lock()
"""Held for one completion. A model serves one request at a time, and scripted players never wait for it."""
ENV_LOCK = threading.Lock()
"""Held for one step, which may call an environment's own model."""


class PendingChange(NamedTuple):
    """A control's change that no role has seen yet."""

    name: str
    unchanged_state: Any
    """The state that the same actions would have led to without it."""


@dataclass(frozen=True)
class Progress:
    """All that changes during an episode. It is immutable, so that a turn can be tried and discarded."""

    episode: EpisodeState
    nodes: tuple[Node, ...] = ()
    last_step: tuple[JointAction, Step] | None = None
    is_over: bool = False
    has_spoken: bool = False
    """The person has supplied the outside speaker's latest message."""
    pending_changes: tuple[PendingChange, ...] = ()
    notices: tuple[str, ...] = ()
    is_paused: bool = False
    """The next turn would leave no control to use."""


def is_role_reached(env: Environment, player: Player, scenario: int, role: str) -> bool:
    """Whether `role` gets a turn when `player` plays every role of this test scenario."""
    state, turn = env.start(scenario, "test"), 0
    while turn < env.max_turns and (roles := env.movers(state)):
        if role in roles:
            return True
        with ENV_LOCK:
            step = env.step(state, {name: player(env.observe(state, name)) for name in roles})
        state, turn = step.state, turn + step.turn_over
    return False


def find_scenario(
    env: Environment, players: Sequence[Player], scenarios: Iterable[int], role: str
) -> int | None:
    """The first scenario in which all `players` give `role` a turn, or else the first in which one does."""
    fallback = None
    for scenario in scenarios:
        reached = [is_role_reached(env, player, scenario, role) for player in players]
        if all(reached):
            return scenario
        if any(reached) and fallback is None:
            fallback = scenario
    return fallback


class Session:
    """`human_role` is one of the environment's roles or outside speakers, or None to watch.

    A method that raises `UserError` changes nothing.
    """

    def __init__(self, runner: EnvRunner, team: Team, scenario: int, human_role: str | None = None) -> None:
        self.runner, self.env, self.team, self.human_role = runner, runner.env, team, human_role
        self.progress = Progress(runner.reset(scenario, "test"))
        self._labels = dict(self.env.labels(self.progress.episode.state))
        self._lock = threading.RLock()

    def build_tree(self, progress: Progress) -> Tree:
        nodes = [
            msgspec.structs.replace(node, branches=[msgspec.structs.replace(node.branches[0], child=child)])
            for child, node in enumerate(progress.nodes[:-1], start=1)
        ]
        return Tree(progress.episode.seed, [*nodes, *progress.nodes[-1:]], self._labels)

    def list_acting_roles(self, progress: Progress) -> tuple[str, ...]:
        return () if progress.is_over else self.env.movers(progress.episode.state)

    def list_controls(self, progress: Progress, speaker: str | None = None) -> list[Control]:
        controls = () if progress.is_over else self.env.list_controls(progress.episode.state)
        return [control for control in controls if control.speaker == speaker]

    def get_speaker_control(self, progress: Progress) -> Control | None:
        """The control through which the person must now speak as an outside party, if any."""
        if self.human_role not in self.env.outside_speakers or progress.has_spoken:
            return None
        return next(iter(self.list_controls(progress, self.human_role)), None)

    def needs_input(self, progress: Progress) -> bool:
        return self.human_role in self.list_acting_roles(progress) or bool(self.get_speaker_control(progress))

    def submit_text(self, text: str) -> None:
        """Play the person's action, or supply the outside speaker's words."""
        with self._lock:
            progress, role = self.progress, str(self.human_role)
            if not self.needs_input(progress):
                raise UserError("It is not your turn.")
            if not text.strip() or len(text) > MAX_INPUT_LENGTH:
                raise UserError(f"Type between 1 and {MAX_INPUT_LENGTH} characters.")
            if control := self.get_speaker_control(progress):
                self.progress = replace(self._apply(progress, control, text), has_spoken=True)
                return
            decision = self.env.get_decision(progress.episode.state, role, text)
            if decision is None:
                raise UserError(f"That was not understood as an action of {role}, so nothing was played.")
            notice = f"Turn {progress.episode.turn + 1}: your action was understood as “{decision}”."
            if set(re.findall(r"\w+", text.lower())) - set(re.findall(r"\w+", decision.lower())):
                notice += " The rest is free text, which scripted players do not act on."
            self.progress = self._step(replace(progress, notices=(*progress.notices, notice)), {role: text})

    def apply_control(self, label: str, value: str) -> None:
        with self._lock:
            before = self.progress
            control = next((each for each in self.list_controls(before) if each.label == label), None)
            if control is None or (control.choices is not None and value not in control.choices):
                raise UserError(f"{label} ({value}) is not possible at this point of the episode.")
            after, name = self._apply(before, control, value), f"{label} ({value})"
            change = PendingChange(name, before.episode.state)
            after = self._report_changes(replace(after, pending_changes=(*after.pending_changes, change)))
            if after.pending_changes and after.pending_changes[-1] is change:
                after = replace(
                    after, notices=(*after.notices, f"{name} is set, but has not taken effect yet.")
                )
            self.progress = after

    def advance(self) -> bool:
        """Let the team take one action. Return False if the episode is over or waits for the person."""
        with self._lock:
            if self.progress.is_over or self.needs_input(self.progress):
                return False
            self.progress = self._step(self.progress, {})
            return True

    def advance_turn(self) -> bool:
        """Play one whole turn, unless that would pass the last point at which a control can be used."""
        with self._lock:
            before = after = self.progress
            while not (after.is_over or self.needs_input(after) or after.episode.turn > before.episode.turn):
                after = self._step(after, {})
            if self.list_controls(before) and not self.list_controls(after):
                after = replace(before, is_paused=True)
            self.progress = after
            return len(after.nodes) > len(before.nodes)

    def _apply(self, progress: Progress, control: Control, value: str) -> Progress:
        """Change the state, and build the next prompts again from it."""
        with self.runner.wrap_env_errors():
            state = control.apply(progress.episode.state, value)
        if progress.last_step is None:
            return replace(progress, episode=self.runner.reset_to(state, progress.episode.seed))
        action, step = progress.last_step
        return replace(progress, episode=self._apply_transition(action, replace(step, state=state)))

    def _apply_transition(self, action: JointAction, step: Step) -> EpisodeState:
        (episode,) = self.runner.apply_transitions([(action, step)])
        if episode is None:
            raise UserError("The transition's API call failed. Try again.")
        return episode

    def _generate(self, episode: EpisodeState, role: str) -> Generation:
        policy = self.team[role]
        with nullcontext() if isinstance(policy, ScriptedPolicy) else MODEL_LOCK:
            try:
                (generations,) = policy.generate([self.runner.make_request(episode, role)])
            finally:
                policy.reset_prefix_cache()
        if generations is None:
            raise UserError(f"The API call for {role} failed. Try again.")
        return generations[0]

    def _step(self, progress: Progress, typed: dict[str, str]) -> Progress:
        episode, node = progress.episode, Node(progress.episode.turn, {})
        for role in self.list_acting_roles(progress):
            generation = Generation(typed[role]) if role in typed else self._generate(episode, role)
            record_request(node, self.runner.make_request(episode, role), self.env.channels)
            node.samples[role] = [make_sample(self.env, episode.state, role, generation)]
        action = JointAction(episode, {role: samples[0].text for role, samples in node.samples.items()})
        with ENV_LOCK:
            steps = self.runner.step_without_llm([action])
            pending = tuple(
                PendingChange(name, self.env.step(state, action.texts).state)
                for name, state in progress.pending_changes
                if self.env.movers(state) == tuple(action.texts)
            )
        (step,) = self.runner.postprocess_steps(steps)
        if step is None:
            raise UserError("The judge's call failed. Try again.")
        node.branches.append(make_branch(dict.fromkeys(action.texts, 0), step))
        is_over = not self.runner.should_continue(episode, step)
        next_episode = episode if is_over else self._apply_transition(action, step)
        nodes = (*progress.nodes, node)
        return self._report_changes(
            Progress(next_episode, nodes, (action, step), is_over, False, pending, progress.notices)
        )

    def _report_changes(self, progress: Progress) -> Progress:
        """Add a notice for each pending change that a role can now see, or that came too late."""
        notices, pending = list(progress.notices), []
        for change in progress.pending_changes:
            if progress.is_over:
                notices.append(f"{change.name} never took effect, because the episode ended first.")
            elif new_lines := list(self._list_new_lines(change.unchanged_state, progress.episode.state)):
                plays_role = self.human_role in self.env.roles
                visible = dict.fromkeys(
                    text for role, text in new_lines if role == self.human_role or not plays_role
                )
                notices.append(" ".join([f"{change.name} took effect.", *(f"“{text}”" for text in visible)]))
            else:
                pending.append(change)
        return replace(progress, notices=tuple(notices), pending_changes=tuple(pending))

    def _list_new_lines(self, old_state: Any, new_state: Any) -> Iterator[tuple[str, str]]:
        for role in self.env.roles:
            old, new = (self.env.observe(state, role) for state in (old_state, new_state))
            added = Counter((*new.lines, *new.pending)) - Counter((*old.lines, *old.pending))
            yield from ((role, line.text) for line in added)
