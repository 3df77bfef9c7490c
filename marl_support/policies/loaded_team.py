"""A stored team whose roles answer prompts, with no environment."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from marl_support.engine.sampling import Sampler, SamplingRequest
from marl_support.errors import UserError
from marl_support.policies.stored import StepChoice, load_stored_lineup
from marl_support.policies.team_interface import RoleInterface, TeamInterface, read_team_interface
from marl_support.records.prompt import ChatPrompt
from marl_support.records.run import RunFolder
lazy from marl_support.policies.lora import LoraPolicy

MIN_TEMPERATURE = 1e-5
"""Below this, decoding is greedy."""

type Prompt = str | Sequence[Mapping[str, str]]
"""Text, or chat messages with `role` and `content`."""


class GenerationOptions(BaseModel):
    """A limit that is None takes the run's own value."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    grammar: str | None = None
    """In llguidance's Lark dialect. If it is not given, the role's own applies. None allows any text."""
    temperature: Annotated[float, Field(ge=0)] | None = 0.0
    """0 is greedy, and None is the temperature at which the role was trained."""
    seed: int | None = None
    max_new_tokens: PositiveInt | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=0)] | None = None
    stop_strings: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    """They are added to the environment's."""


@dataclass(frozen=True)
class LoadedRole:
    name: str
    policy: LoraPolicy
    interface: RoleInterface
    stop_strings: tuple[str, ...]

    @property
    def grammar(self) -> str | None:
        """The grammar that applies by default, or None if the role's actions have no fixed one."""
        return self.interface.grammar

    @property
    def sampler(self) -> Sampler:
        return self.policy.sampler

    def generate(self, prompt: Prompt, **options: Any) -> str:
        """The role's completion of `prompt`. `options` are the fields of `GenerationOptions`."""
        return self.generate_batch([prompt], **options)[0]

    __call__ = generate

    def generate_batch(self, prompts: Sequence[Prompt], **options: Any) -> list[str]:
        if isinstance(prompts, str):
            raise UserError("generate_batch takes a list of prompts. Use generate for one.")
        try:
            settings = GenerationOptions(**options)
        except ValidationError as error:
            first = error.errors()[0]
            raise UserError(f"{first['loc'][0]}={first['input']!r}: {first['msg']}.") from None
        try:
            results = self.sampler.generate([self.make_request(prompt, settings) for prompt in prompts])
        finally:
            self.sampler.reset_prefix_cache()
        return [generation.text for (generation,) in results]

    def make_request(self, prompt: Prompt, options: GenerationOptions) -> SamplingRequest:
        trained_temperature = self.policy.get_temperature(self.name)
        temperature = trained_temperature if options.temperature is None else options.temperature
        is_greedy = temperature < MIN_TEMPERATURE
        seed = secrets.randbits(60) if options.seed is None else options.seed % 2**64
        return SamplingRequest(
            adapter=self.policy.get_adapter(self.name),
            prompt=self._convert_prompt(prompt),
            grammar=options.grammar or None if "grammar" in options.model_fields_set else self.grammar,
            seed=None if is_greedy else seed,
            temperature=trained_temperature if is_greedy else temperature,
            stop_strings=tuple(dict.fromkeys((*self.stop_strings, *options.stop_strings))),
            max_new_tokens=options.max_new_tokens,
            top_p=options.top_p,
            top_k=options.top_k,
        )

    def _convert_prompt(self, prompt: Prompt) -> str:
        """Text and a single user message are the same prompt, in the form that the role was trained on."""
        if isinstance(prompt, ChatPrompt):
            return prompt
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if not (isinstance(messages, Sequence) and messages and all(map(_is_message, messages))):
            raise UserError("A prompt is a string, or a list of messages with the strings role and content.")
        if [message["role"] for message in messages] == ["user"] and not self.interface.takes_messages:
            return messages[0]["content"]
        return ChatPrompt(messages)


def _is_message(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(value.get(key), str) for key in ("role", "content"))


class UnknownRoleError(UserError, KeyError):
    __str__ = UserError.__str__


class LoadedTeam(Mapping[str, LoadedRole]):
    """The roles that have an adapter, by name. Use it from one thread at a time."""

    def __init__(self, policies: Mapping[str, LoraPolicy], interface: TeamInterface) -> None:
        self._roles = {
            name: LoadedRole(name, policy, interface.get_role(name), interface.stop_strings)
            for name, policy in policies.items()
        }

    @property
    def roles(self) -> tuple[str, ...]:
        return tuple(self._roles)

    def generate(self, role: str, prompt: Prompt, **options: Any) -> str:
        """`role`'s completion of `prompt`. `options` are the fields of `GenerationOptions`."""
        return self[role].generate(prompt, **options)

    def __getitem__(self, role: str) -> LoadedRole:
        if role not in self._roles:
            raise UnknownRoleError(f"The team has no model for {role!r}. It has: {', '.join(self._roles)}.")
        return self._roles[role]

    def __iter__(self) -> Iterator[str]:
        return iter(self._roles)

    def __len__(self) -> int:
        return len(self._roles)

    def __repr__(self) -> str:
        return f"LoadedTeam(roles={self.roles})"


def open_trained_run(path: str | Path) -> RunFolder:
    run = RunFolder(Path(path).expanduser())
    if not (run.exists() and run.adapters.is_dir()):
        raise UserError(f"{path} is not a training run or an export: it needs summary.json and adapters/.")
    return run


def load_team(path: str | Path, *, device: str = "auto", step: StepChoice = None) -> LoadedTeam:
    """Load the roles of a run or an export. No code that the run names is imported.

    `step` selects a checkpoint that the run has kept: a number, `best` or `last`.
    """
    run = open_trained_run(path)
    interface = read_team_interface(run)
    return LoadedTeam(
        load_stored_lineup(run.path, chat=interface.chat, device=device, step=step).lora, interface
    )
