"""What the trainer, the evaluator, the server and the demo know of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any, Literal, NamedTuple

from marl_support.errors import UserError
lazy from marl_support.envs.http_schema import HttpSchema

Split = Literal["train", "validation", "test"]


class Line(NamedTuple):
    """One line of an observation. `kind` lets a transition keep or drop it."""

    kind: str
    text: str


def render(lines: Iterable[Line]) -> str:
    return "\n".join(line.text for line in lines)


@dataclass(frozen=True, slots=True)
class Observation:
    """One role's view of a state."""

    role: str
    lines: tuple[Line, ...]
    """Everything up to the start of this turn. Later turns only append, so prompts share prefixes."""
    pending: tuple[Line, ...] = ()
    """What earlier roles did in this turn."""
    grammar: str | None = None
    """The legal completions, in llguidance's Lark dialect. None allows any text."""
    data: Any = None
    """The same view in the task's own types, for scripted players and transitions."""
    luck: str = ""
    """A stochastic scripted player mixes this into its seed, so that it can be sampled again."""


@dataclass(frozen=True, slots=True)
class Step[State]:
    """The result of one joint action."""

    state: State
    reward: float
    parts: Mapping[str, float] = field(default_factory=dict)
    """Named components and penalties that add up to `reward`. A penalty's name starts with `penalty/`."""
    role_rewards: Mapping[str, float] = field(default_factory=dict)
    turn_over: bool = True
    """False while a later role still has to act in this turn."""
    success: bool | None = None
    """Set on an episode's last step by tasks that define success."""
    facts: Mapping[str, float] = field(default_factory=dict)
    """Counts for evaluation, set on an episode's last step. `Environment.rates` combines them."""
    cause: str | None = None
    """Why the episode failed, as a sentence, set on its last step."""
    cause_kind: str | None = None
    """A short label, from a small set, by which failures are grouped."""
    excluded: bool = False
    """The action could not be scored. It ends its branch, is counted, and enters no loss or mean."""


type Player = Callable[[Observation], str]


class SystemPrompt(NamedTuple):
    """What an API model is told about its role, since it has no warm start and follows no grammar."""

    instructions: str | None = None
    schema: Mapping[str, Any] | None = None
    """The JSON Schema of an action. Every property is required; an optional one is nullable."""


class RateDefinition(NamedTuple):
    """The total of one key of `Step.facts` over the total of another."""

    numerator: str
    denominator: str | None = None
    """None gives the fraction of episodes in which `numerator` is above zero."""


class Control[State](NamedTuple):
    """A change that a visitor of the demo can make to a state from outside the team."""

    label: str
    apply: Callable[[State, str], State]
    """Takes the state and the chosen value. Raises `UserError` if the change is not possible."""
    choices: tuple[str, ...] | None = None
    """None takes free text."""
    default: str = ""
    speaker: str | None = None
    """A party outside the team that has just spoken. A visitor who plays it supplies this value."""


class Perturbation[State](NamedTuple):
    """An initial state with one thing changed."""

    channel: str
    state: State


class OpenedCase[State](NamedTuple):
    """The initial state of a case that a caller has described."""

    state: State
    assumptions: Mapping[str, Any]
    """The neutral value that was used for each fact that the caller omitted."""


class RubricAgreement(NamedTuple):
    """An LLM judge's results on one rubric. Ground truth divides the episodes into good and bad."""

    good: int
    good_passed: int
    bad: int
    bad_failed: int
    mean_error: float

    @property
    def balanced_accuracy(self) -> float | None:
        """0.5 for a judge that always gives the same mark, however rare bad episodes are."""
        if not (self.good and self.bad):
            return None
        return (self.good_passed / self.good + self.bad_failed / self.bad) / 2


class JudgeAgreement(NamedTuple):
    rubrics: Mapping[str, RubricAgreement]
    lost: int
    """The number of episodes that are excluded because the judge's call failed."""


class Environment[State](ABC):
    """A task, as pure functions over an immutable state, so that branching copies nothing."""

    roles: tuple[str, ...]
    max_turns: int
    """No episode has more turns than this."""
    min_turns: int = 1
    """An expert can need this many turns."""
    sequential: bool = False
    """Whether roles act one after another within a turn."""
    defines_success: bool = False
    """Whether last steps set `success`, so that an episode that `num_turns` truncates has failed."""
    chat: bool = True
    """Whether text prompts go through the model's chat template. A `ChatPrompt` always does."""
    stop_strings: tuple[str, ...] = ()
    """A completion ends before the first of these."""
    players: Mapping[str, Player] = frozendict()
    """Scripted players by name. Each can play any role."""
    cheats: Mapping[str, Player] = frozendict()
    """Strategies that should earn little, for the audit. Each plays every role."""
    ablations: Mapping[str, Player] = frozendict()
    """Expert teams in which one role does not do its job, for the audit."""
    rates: Mapping[str, RateDefinition] = frozendict()
    """The task's own metrics, by name."""
    channels: tuple[str, ...] = ()
    """The line kinds that carry news to a role. Metrics count them, and the report marks them."""
    input_files: Mapping[str, Path] = frozendict()
    """Every file or directory that was read, by setting name such as `env.dataset`. A run hashes them."""
    stored_inputs: tuple[str, ...] = ()
    """The keys of `input_files` of which a run keeps a copy."""
    code_settings: tuple[str, ...] = ()
    """Constructor arguments that name Python code. A stored config never runs them unasked."""
    unused_by_cases: tuple[str, ...] = ()
    """Constructor arguments that `open_case` and its episode do not need. `Desk` omits them."""
    outside_speakers: tuple[str, ...] = ()
    """The values that `Control.speaker` can take."""
    uses_llm: bool = False
    """Whether every step must pass through `postprocess_step`."""

    @abstractmethod
    def start(self, seed: int, split: Split, progress: float = 1.0) -> State:
        """Build a scenario. `progress` is the fraction of training done, for curricula."""

    @abstractmethod
    def movers(self, state: State) -> tuple[str, ...]:
        """The roles that act now, at once. It is empty when the episode is over."""

    @abstractmethod
    def observe(self, state: State, role: str) -> Observation: ...

    @abstractmethod
    def step(self, state: State, answers: Mapping[str, str]) -> Step[State]:
        """Apply each acting role's text. Malformed text is a penalised action, never an exception."""

    def step_batch(self, states: Sequence[State], actions: Sequence[Mapping[str, str]]) -> list[Step[State]]:
        """`step` for each pair. Override it to batch a model's calls; no result may depend on the batch."""
        return list(map(self.step, states, actions, strict=True))

    def prepare(self) -> None:  # noqa: B027
        """Load any model that `step` needs for free text, or raise `UserError`. It runs before training."""

    def set_training_step(self, step: int) -> None:  # noqa: B027
        """Receive the number of RL updates done, before each rollout or evaluation of a run."""

    def deciding(self, state: State) -> bool:
        """Whether the turn that starts here is worth branching on."""
        return True

    def labels(self, state: State) -> Mapping[str, str]:
        """What results are split by, from the initial state."""
        return {}

    def get_split_size(self, split: Split) -> int | None:
        """How many scenarios a split has, or None when they are generated."""
        return None

    def describe_scenario(self, seed: int, split: Split) -> str:
        """Where a scenario comes from, for error messages."""
        return f"{split} scenario {seed}"

    def get_fingerprint_data(self) -> Any:
        """JSON-serialisable data that fixes the scenarios, rules and reward, with no path or prompt format.

        With None, the constructor's settings, the input files and the class's source file stand for it.
        """
        return None

    # Prompts.

    def format_prompt(self, state: State, role: str, prompt: str | None) -> str:
        """The role's formatter. `prompt` is the transition's text, or None on the first turn."""
        return render(self.observe(state, role).lines) if prompt is None else prompt

    def get_task_prompt(self, state: State) -> str:
        """The `prompt` argument that transitions receive, from the initial state."""
        return render(self.observe(state, self.roles[0]).lines)

    def record_prompts(self, state: State, prompts: tuple[str, ...]) -> State:
        """Store each role's prompt for this turn, for a task whose reward reads it."""
        return state

    def get_system_prompt(self, role: str) -> SystemPrompt:
        return SystemPrompt()

    def get_rules_text(self, state: State, role: str) -> str | None:
        """The standing rules that `role` is expected to know, for a person or a model that coaches it."""
        return None

    def get_checked_lines(self, state: State, role: str, shown: slice) -> Sequence[Line] | None:
        """The role's lines with the `shown` results of automatic checks, or None if the task has none."""
        return None

    def get_pretraining_substitutions(self, state: State, other_text: str, rng: Random) -> Mapping[str, str]:
        """Text to replace in an episode's pre-training prompts. `other_text` is another episode's prompt."""
        return {}

    def normalize_action(self, role: str, action: str) -> str:
        """`action` in the form that the role's grammar accepts. Malformed text is returned unchanged."""
        return action

    # LLM calls.

    async def postprocess_step(self, step: Step[State]) -> Step[State]:
        """Let an LLM score the step or reword its replies. Raises `CallFailed` when the judge fails.

        It runs on another thread, and must change neither `success` nor who acts next.
        """
        return step

    def get_usage(self) -> Mapping[str, float]:
        """Running totals of LLM calls, tokens and failures, by metric name."""
        return {}

    async def measure_judge_agreement(self, episodes: int, split: Split) -> JudgeAgreement | None:
        """Compare the LLM judge with ground truth on scripted episodes, or return None without a judge."""
        return None

    # The server, the demo, `Desk` and perturbation tests.

    def open_case(self, text: str, category: str, **facts: Any) -> OpenedCase[State]:
        """Build an initial state from a caller's `text` and `facts`, with no random draw."""
        raise UserError(f"{type(self).__name__} cannot open a case. Use `marl-support evaluate` with it.")

    def get_conversation(self, state: State) -> Sequence[Any]:
        """The messages that the party outside the team has sent and received."""
        return ()

    def get_http_schema(self) -> HttpSchema:
        return HttpSchema()

    def list_controls(self, state: State) -> Sequence[Control[State]]:
        """The changes that are possible in `state`."""
        return ()

    def list_actions(self, state: State, role: str) -> Sequence[str]:
        """Legal actions to offer a person who plays `role`."""
        return ()

    def get_decision(self, state: State, role: str, action: str) -> str | None:
        """What `action` decides, without its free text, or None if it is malformed."""
        return action

    def list_perturbations(self, state: State, rng: Random) -> Sequence[Perturbation[State]]:
        """Copies of the initial `state` that each differ in one channel. The expert solves them all."""
        return ()
