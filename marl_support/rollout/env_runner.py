"""An environment joined to its transition: each role's prompt, and what follows a joint action."""

import copy
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from marl_support.envs import plugins
from marl_support.envs.protocol import Environment, Line, Observation, Split, Step, render
from marl_support.errors import UserError
from marl_support.llm.event_loop import gather_calls
from marl_support.policies.base import Request
from marl_support.records.prompt import append_text
from marl_support.rollout.fingerprint import compute_env_fingerprint, hash_input_files, is_built_in
from marl_support.rollout.transitions import Transition

type History = tuple[tuple[str, ...], ...]


@dataclass(frozen=True, slots=True)
class EpisodeState:
    """An environment's state, with the prompts and actions that led to it. Tuples follow `env.roles`."""

    state: Any
    seed: int
    task_prompt: str
    prompts: tuple[str, ...]
    prompt_history: History
    response_history: History
    turn: int = 0
    turn_actions: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """The prompt and action of each role that has already acted in this turn."""
    split: Split = "train"
    shared_lines: tuple[Line, ...] = ()
    """With `shared_view`, the lines of all roles in the order in which they appeared."""


class JointAction(NamedTuple):
    episode: EpisodeState
    texts: Mapping[str, str]


class EnvRunner:
    """`external` is the transition's settings, and `env_settings` the arguments that `env` was built with."""

    def __init__(
        self,
        env: Environment,
        external: Mapping[str, Any] | None = None,
        passthrough: bool = False,
        num_turns: int | None = None,
        shared_view: bool = False,
        env_settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.env = env
        self.transition = Transition(external or {}, len(env.roles))
        self.passthrough, self.shared_view = passthrough, shared_view
        self.initial_states: Mapping[int, EpisodeState] = {}
        self.max_turns = min(num_turns or env.max_turns, env.max_turns)
        self.uses_llm = env.uses_llm
        self.input_hashes = hash_input_files(env)
        self.env_fingerprint = compute_env_fingerprint(env, self.max_turns, env_settings, self.input_hashes)

    def copy_without_llm(self) -> Self:
        """A runner that skips `postprocess_step`, for work that ignores the reward."""
        runner = copy.copy(self)
        runner.uses_llm = False
        return runner

    def copy_with_initial_states(self, initial_states: Mapping[int, EpisodeState]) -> Self:
        """A runner in which these seeds start from the given states."""
        runner = copy.copy(self)
        runner.initial_states = initial_states
        return runner

    def wrap_env_errors(self) -> AbstractContextManager[None]:
        """Report an exception in a user's environment as one line. A built-in one keeps its traceback."""
        env_class = type(self.env)
        return nullcontext() if is_built_in(env_class) else plugins.wrap_user_errors(env_class)

    def reset(self, seed: int, split: Split, progress: float = 1.0) -> EpisodeState:
        if seed in self.initial_states:
            return self.initial_states[seed]
        with self.wrap_env_errors():
            return self.reset_to(self.env.start(seed, split, progress), seed, split)

    def reset_to(self, state: Any, seed: int, split: Split = "test") -> EpisodeState:
        env, shared_lines = self.env, self._extend_shared_lines((), state)
        text = render(shared_lines) if self.shared_view else None
        prompts = tuple(env.format_prompt(state, role, text) for role in env.roles)
        empty: History = ((),) * len(env.roles)
        task_prompt, state = env.get_task_prompt(state), env.record_prompts(state, prompts)
        return EpisodeState(
            state, seed, task_prompt, prompts, empty, empty, split=split, shared_lines=shared_lines
        )

    def observe(self, episode: EpisodeState, role: str) -> Observation:
        observation = self.env.observe(episode.state, role)
        return replace(observation, lines=episode.shared_lines) if self.shared_view else observation

    def make_request(
        self, episode: EpisodeState, role: str, count: int = 1, seed: int | None = None
    ) -> Request:
        observation = self.observe(episode, role)
        prompt = episode.prompts[self.env.roles.index(role)]
        if observation.pending:
            prompt = append_text(prompt, render(observation.pending))
        return Request(role, prompt, observation, count, seed, self.env.stop_strings)

    def step_batch(self, actions: Sequence[JointAction]) -> Sequence[Step | None]:
        """Each action's result, or None where the judge failed."""
        return self.postprocess_steps(self.step_without_llm(actions))

    def postprocess_steps(self, steps: Sequence[Step]) -> Sequence[Step | None]:
        return gather_calls(map(self.env.postprocess_step, steps)) if self.uses_llm else steps

    def step_without_llm(self, actions: Sequence[JointAction]) -> list[Step]:
        """Each action's result before any LLM has seen it."""
        try:
            steps = self._step_env(actions)
        except UserError:
            # A batch does not say which action raised, so repeat them one at a time.
            for action in actions:
                with self._name_branch(action):
                    self._step_env([action])
            raise
        return [self._mark_truncation(*pair) for pair in zip(actions, steps, strict=True)]

    def _step_env(self, actions: Sequence[JointAction]) -> list[Step]:
        with self.wrap_env_errors():
            steps = self.env.step_batch([a.episode.state for a in actions], [a.texts for a in actions])
            for step in steps:
                if not math.isfinite(step.reward):
                    raise UserError(f"{type(self.env).__name__}.step returned the reward {step.reward}.")
        return steps

    def _mark_truncation(self, action: JointAction, step: Step) -> Step:
        """An episode that ends with no `success` has failed, in a task that defines success."""
        is_open = self.env.defines_success and step.success is None and not step.excluded
        if not is_open or self.should_continue(action.episode, step):
            return step
        if not self.env.movers(step.state):
            return replace(step, success=False)
        cause = f"The episode was not finished within {self.max_turns} turns."
        return replace(step, success=False, cause=cause, cause_kind="turn limit")

    def should_continue(self, episode: EpisodeState, step: Step) -> bool:
        has_turns_left = episode.turn + step.turn_over < self.max_turns
        return has_turns_left and not step.excluded and bool(self.env.movers(step.state))

    def apply_transitions(self, results: Sequence[tuple[JointAction, Step]]) -> Sequence[EpisodeState | None]:
        """The state after each step, or None where the transition's API call failed."""
        with self.wrap_env_errors():
            episodes = [self._record_action(action, step) for action, step in results]
            ended_turns = [index for index, (_, step) in enumerate(results) if step.turn_over]
            calls = [(results[index][0], self._bind_transition(episodes[index])) for index in ended_turns]
        if self.transition.is_async:
            prompts = gather_calls(self._await_transition(*call) for call in calls)
        else:
            prompts = [self._call_transition(*call) for call in calls]
        next_states: list[EpisodeState | None] = list(episodes)
        with self.wrap_env_errors():
            for index, texts in zip(ended_turns, prompts, strict=True):
                next_states[index] = None if texts is None else self._set_prompts(episodes[index], texts)
        return next_states

    def _record_action(self, action: JointAction, step: Step) -> EpisodeState:
        episode = action.episode
        turn_actions = {**episode.turn_actions} | {
            role: (self.make_request(episode, role).prompt, text) for role, text in action.texts.items()
        }
        if not step.turn_over:
            return replace(episode, state=step.state, turn_actions=turn_actions)
        defaults = zip(self.env.roles, episode.prompts, strict=True)
        prompts, responses = zip(
            *(turn_actions.get(role, (text, "")) for role, text in defaults), strict=True
        )
        return replace(
            episode,
            state=step.state,
            turn=episode.turn + 1,
            turn_actions={},
            prompt_history=_append_turn(episode.prompt_history, prompts),
            response_history=_append_turn(episode.response_history, responses),
            shared_lines=self._extend_shared_lines(episode.shared_lines, step.state),
        )

    def _extend_shared_lines(self, known: tuple[Line, ...], state: Any) -> tuple[Line, ...]:
        """Append what any role has newly observed. A line that several roles see appears once."""
        if not self.shared_view:
            return known
        lines = list(known)
        for role in self.env.roles:
            unmatched = Counter(lines)
            for line in self.env.observe(state, role).lines:
                unmatched[line] -= 1
                if unmatched[line] < 0:
                    lines.append(line)
        return tuple(lines)

    def _bind_transition(self, episode: EpisodeState) -> dict[str, Any]:
        standard = {
            "prompt": episode.task_prompt,
            "agent_completions": [history[-1] for history in episode.response_history],
            "num_agents": len(self.env.roles),
            "prompt_history_per_agent": list(map(list, episode.prompt_history)),
            "response_history_per_agent": list(map(list, episode.response_history)),
        }
        extra = {"env": self.env, "state": episode.state}
        if "observations" in self.transition.parameters:
            extra["observations"] = [self.observe(episode, role) for role in self.env.roles]
        return self.transition.bind_arguments(standard, extra)

    def _call_transition(self, action: JointAction, arguments: dict[str, Any]) -> Sequence[str]:
        with self._name_branch(action):
            return self.transition.call(arguments)

    async def _await_transition(self, action: JointAction, arguments: dict[str, Any]) -> Sequence[str]:
        with self._name_branch(action):
            return await self.transition.call_async(arguments)

    def _set_prompts(self, episode: EpisodeState, texts: Sequence[str]) -> EpisodeState:
        env, state = self.env, episode.state
        prompts = tuple(
            text if self.passthrough else env.format_prompt(state, role, text)
            for role, text in zip(env.roles, texts, strict=True)
        )
        return replace(episode, state=env.record_prompts(state, prompts), prompts=prompts)

    @contextmanager
    def _name_branch(self, action: JointAction) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            episode = action.episode
            scenario = self.env.describe_scenario(episode.seed, episode.split)
            location = "" if scenario in str(error) else f"{scenario}, "
            raise UserError(
                f"{error} The branch: {location}turn {episode.turn + 1}, answers {dict(action.texts)!r:.300}"
            ) from error


def _append_turn(history: History, texts: Sequence[str]) -> History:
    return tuple((*earlier, text) for earlier, text in zip(history, texts, strict=True))
