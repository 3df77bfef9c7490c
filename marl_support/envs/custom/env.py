"""`env=custom`: a dataset, formatters and reward functions with TRL's or CoMLRL's signatures."""

import copy
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from marl_support.envs import plugins
from marl_support.envs.custom.binding import BoundFunction, ScoringInput
from marl_support.envs.custom.data import DatasetSetting, Example, TaskData
from marl_support.envs.custom.fingerprint import describe_function
from marl_support.envs.custom.prompts import ANSWER_PREFIX, continue_chat, export_prompt, parse_prompt
from marl_support.envs.custom.rewards import (
    Call,
    FunctionSetting,
    RewardSetting,
    Scores,
    combine_scores,
    load_reward_terms,
    run_calls,
)
from marl_support.envs.protocol import Environment, Line, Observation, Split, Step, render
from marl_support.errors import UserError
from marl_support.records.hashing import hash_values
from marl_support.records.prompt import ChatPrompt, append_text

type FormatterSetting = (
    FunctionSetting | Sequence[FunctionSetting | None] | Mapping[str, FunctionSetting | None]
)


@dataclass(frozen=True, slots=True)
class CustomState:
    example: Example
    split: Split
    turns: tuple[Mapping[str, str], ...] = ()
    """The completions of each finished turn, by role."""
    pending: Mapping[str, str] = frozendict()
    """The completions of the roles that have already acted in this turn."""
    prompts: tuple[str, ...] = ()

    @property
    def item(self) -> dict[str, Any]:
        """A new copy of the row, which a user's function may edit."""
        return copy.deepcopy(self.example.values)


class CustomEnv(Environment[CustomState]):
    """Each setting that names a file or a function also takes the object itself."""

    code_settings = ("formatters", "reward", "success")

    def __init__(
        self,
        dataset: DatasetSetting,
        formatters: FormatterSetting | None = None,
        reward: RewardSetting = (),
        eval_dataset: DatasetSetting | None = None,
        roles: Sequence[str] | None = None,
        num_turns: int | None = 1,
        turn_order: str = "simultaneous",
        *,
        validation_dataset: DatasetSetting | None = None,
        validation_share: float = 0.0,
        reward_weights: Sequence[float] | Mapping[str, float] | None = None,
        success: FunctionSetting | None = None,
        stop_strings: str | Sequence[str] = (),
        chat: bool = False,
    ) -> None:
        if turn_order not in ("simultaneous", "sequential"):
            raise UserError(f"turn_order={turn_order} must be simultaneous or sequential.")
        if not isinstance(chat, bool):
            raise UserError(f"env.chat={chat} must be true or false.")
        self.chat, self.sequential, self.max_turns = chat, turn_order == "sequential", num_turns or 1
        self.channels = ("feedback",) if self.sequential and self.max_turns > 1 else ()
        self.stop_strings = _parse_strings(stop_strings or (), "env.stop_strings")
        self.formatters = _load_formatters(formatters, roles)
        self.roles = tuple(self.formatters)
        self._formatter_parameters = {
            role: plugins.get_parameters(formatter)
            for role, formatter in self.formatters.items()
            if formatter is not None
        }
        sources: dict[Split, Any] = {"train": dataset, "validation": validation_dataset, "test": eval_dataset}
        self.data = TaskData(sources, validation_share)
        self.input_files = self.data.input_files
        if len(self._formatter_parameters) < len(self.roles):
            self._check_prompt_column()
        self.reward_terms = load_reward_terms(reward, reward_weights, self.roles, self.data.columns)
        self._functions = [term.function for term in self.reward_terms]
        self.defines_success = success is not None
        if success is not None:
            function = plugins.load(success, "env.success")
            self._functions.append(BoundFunction(function, "env.success", self.roles, self.data.columns))
        if formatters is None and roles is None:
            self._check_single_role()
        # A function's state may change as it runs, so it is described before its first call.
        self._function_hashes = [hash_values(describe_function(each.function)) for each in self._functions]
        self._training_step = 0

    def _check_prompt_column(self) -> None:
        for example in itertools.chain.from_iterable(self.data.splits.values()):
            if parse_prompt(example.values.get("prompt")) is None:
                raise UserError(
                    f"{example.location}: the prompt column must hold text or a list of chat messages, got "
                    f"{example.values.get('prompt')!r:.60}. Add it, or set env.formatters. "
                    f"The row's columns are: {', '.join(map(str, example.values))}."
                )

    def _check_single_role(self) -> None:
        """Without `roles`, `reward(first, second)` must not silently get the prompt as `first`."""
        for function in self._functions:
            if function.layout == "prompts_first" and "prompt" not in function.positional_names[0]:
                raise UserError(f"{function.name} takes two arguments, but there is one role. Set env.roles.")

    def set_training_step(self, step: int) -> None:
        self._training_step = step

    def get_split_size(self, split: Split) -> int:
        return len(self.data.splits[split])

    def start(self, seed: int, split: Split, progress: float = 1.0) -> CustomState:
        if not (examples := self.data.splits[split]):
            setting = (
                "env.eval_dataset" if split == "test" else "env.validation_dataset or env.validation_share"
            )
            raise UserError(f"This task has no {split} rows. Set {setting}.")
        return CustomState(examples[seed % len(examples)], split)

    def describe_scenario(self, seed: int, split: Split) -> str:
        return self.start(seed, split).example.location

    def labels(self, state: CustomState) -> Mapping[str, str]:
        name = state.example.dataset_name
        return {} if name is None else {"dataset": name}

    def get_fingerprint_data(self) -> Any:
        return {
            "data": self.data.compute_hashes(),
            "functions": self._function_hashes,
            "weights": [float(term.weight) for term in self.reward_terms],
            "role_count": len(self.roles),
            "max_turns": self.max_turns,
        }

    def movers(self, state: CustomState) -> tuple[str, ...]:
        if len(state.turns) >= self.max_turns:
            return ()
        return (self.roles[len(state.pending)],) if self.sequential else self.roles

    def observe(self, state: CustomState, role: str) -> Observation:
        history = (line for turn in state.turns for line in self._describe_turn(turn, role))
        lines = (Line("task", self.get_task_prompt(state)), *history)
        return Observation(role, lines, tuple(self._describe_turn(state.pending, role)), data=state.item)

    def _describe_turn(self, completions: Mapping[str, str], role: str) -> Iterator[Line]:
        """In sequential order a role reads every other role. What follows its own completion is feedback."""
        kind = "partner"
        for author, text in completions.items():
            if author == role:
                kind = "feedback"
                yield Line("answer", f"{ANSWER_PREFIX}{text}")
            elif self.sequential:
                yield Line(kind, f"{author}: {text}")

    def get_task_prompt(self, state: CustomState) -> str:
        value = state.example.values.get("prompt")
        return parse_prompt(value) or ("" if value is None else str(value))

    def format_prompt(self, state: CustomState, role: str, prompt: str | None) -> str:
        task_prompt, formatter = self.get_task_prompt(state), self.formatters[role]
        if isinstance(task_prompt, ChatPrompt) and prompt is not None and not isinstance(prompt, ChatPrompt):
            prompt = continue_chat(task_prompt, prompt, [turn[role] for turn in state.turns])
        if formatter is None:
            return task_prompt if prompt is None else prompt
        external = None if prompt is None else export_prompt(prompt)
        item = state.item if prompt is None else {**state.item, "prompt": external}
        offered = {"external_prompts": external}
        keywords = plugins.select_arguments(formatter, offered, self._formatter_parameters[role])
        try:
            with plugins.wrap_user_errors(formatter):
                returned = formatter(item, **keywords)
            if (formatted := parse_prompt(returned)) is None:
                raise UserError(
                    f"{plugins.get_qualified_name(formatter)} returned {returned!r:.200}. "
                    "It must return the prompt, as text or as a list of chat messages."
                )
        except UserError as error:
            raise UserError(f"{error} Input: {state.example.location}.") from error
        return formatted

    def record_prompts(self, state: CustomState, prompts: tuple[str, ...]) -> CustomState:
        return replace(state, prompts=prompts)

    def step(self, state: CustomState, answers: Mapping[str, str]) -> Step[CustomState]:
        return self.step_batch([state], [answers])[0]

    def step_batch(
        self, states: Sequence[CustomState], actions: Sequence[Mapping[str, str]]
    ) -> list[Step[CustomState]]:
        """A function sees one joint action per call, so that no score depends on the batch."""
        states = [
            replace(state, pending={**state.pending, **{role: action[role] for role in self.movers(state)}})
            for state, action in zip(states, actions, strict=True)
        ]
        calls = list(map(self._list_calls, states))
        results = iter(run_calls(list(itertools.chain.from_iterable(calls))))
        return [
            self._end_turn(state, [next(results) for _ in own]) if own else Step(state, 0.0, turn_over=False)
            for state, own in zip(states, calls, strict=True)
        ]

    def _list_calls(self, state: CustomState) -> list[Call]:
        """Rewards are computed when a turn is complete, and success when the last one is."""
        if len(state.pending) < len(self.roles):
            return []
        completions = list(state.pending.items())
        prompts = list(state.prompts or (self.format_prompt(state, role, None) for role in self.roles))
        for index in range(1, len(prompts)) if self.sequential else ():
            earlier = self._describe_turn(dict(completions[:index]), self.roles[index])
            prompts[index] = append_text(prompts[index], render(earlier))
        turn, texts = len(state.turns), list(state.pending.values())
        sample = ScoringInput(state.example.values, prompts, texts, self._training_step, state.split, turn)
        functions = (
            self._functions if turn + 1 == self.max_turns else self._functions[: len(self.reward_terms)]
        )
        return [Call(function, sample, state.example.location) for function in functions]

    def _end_turn(self, state: CustomState, results: Sequence[Scores | None]) -> Step[CustomState]:
        state = replace(state, turns=(*state.turns, state.pending), pending=frozendict())
        term_count = len(self.reward_terms)
        parts, role_rewards = combine_scores(self.reward_terms, results[:term_count], self.roles)
        success, has_verdict = None, len(results) > term_count
        if has_verdict and (verdicts := [value for value in results[-1] or () if value is not None]):
            if not set(verdicts) <= {0, 1}:
                raise UserError(
                    f"env.success: {self._functions[-1].name} returned {verdicts}. "
                    f"It must return True, False or None. Input: {state.example.location}."
                )
            success = all(verdicts)
        if not parts or (has_verdict and success is None):
            return Step(state, 0.0, excluded=True)
        return Step(state, sum(parts.values()), parts, role_rewards, success=success)


def _parse_strings(value: Any, setting: str) -> tuple[str, ...]:
    values = [value] if isinstance(value, str) else value
    if not isinstance(values, list | tuple) or not all(isinstance(item, str) and item for item in values):
        raise UserError(f"{setting}={value!r} must be a list of non-empty strings.")
    return tuple(values)


def _load_formatters(formatters: Any, roles: Sequence[str] | None) -> dict[str, plugins.UserFunction | None]:
    """Each role's formatter. One function serves every role, and None uses the `prompt` column."""
    names = None if roles is None else _parse_strings(roles, "env.roles")
    if isinstance(formatters, Mapping):
        names = names or tuple(formatters)
        if unknown := [role for role in formatters if role not in names]:
            raise UserError(f"env.formatters.{unknown[0]} is not one of env.roles: {', '.join(names)}.")
        formatters = [formatters.get(role) for role in names]
    elif not isinstance(formatters, list | tuple):
        formatters = [formatters] * (1 if names is None else len(names))
    if not formatters:
        raise UserError("env.roles and env.formatters must not be empty.")
    names = names or tuple(f"agent_{index}" for index in range(len(formatters)))
    if not len(formatters) == len(names) == len(set(names)):
        raise UserError(f"env.roles needs {len(formatters)} different names, one for each formatter.")
    return {
        role: None if source is None else plugins.load(source, "env.formatters")
        for role, source in zip(names, formatters, strict=True)
    }
