"""Roles played by a model behind an OpenAI-compatible server."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from marl_support.engine.sampling import Generation
from marl_support.envs.protocol import Environment
from marl_support.errors import UserError
from marl_support.llm import Client, Endpoint, Message
from marl_support.llm.client import SEED_RANGE
from marl_support.llm.event_loop import gather_calls
from marl_support.policies.base import Policy, Request
from marl_support.records.prompt import ChatPrompt

TEAM_MODEL = "team"
"""The value of `model` that sends each role's requests to the model of the role's name."""
MAX_STOP_STRINGS = 4
"""OpenAI rejects more. The others are applied to the reply."""
INSTRUCTED_DEFAULTS = frozendict(temperature=1.0, max_tokens=512)


class ApiEndpoint(Endpoint):
    """`auto` leaves a value to the server of a trained team, and otherwise means `INSTRUCTED_DEFAULTS`."""

    temperature: Annotated[float, Field(ge=0)] | Literal["auto"] | None = "auto"  # type: ignore[assignment]
    """For sampled requests. Greedy ones use 0, unless this is None."""
    max_tokens: Annotated[int, Field(ge=1)] | Literal["auto"] | None = "auto"  # type: ignore[assignment]
    trained: bool | None = None
    """Whether the server has this package's adapters. None infers it from `model`."""


class ApiPolicy(Policy):
    """Plays any role of `env`. `settings` are an `ApiEndpoint`'s, from the config section `name`.

    A general model gets the role's system prompt and JSON Schema. A trained team gets exactly the prompt
    and grammar that it reads in process.
    """

    def __init__(self, env: Environment, settings: Mapping[str, Any], name: str = "api") -> None:
        if not (settings.get("base_url") and settings.get("model")):
            raise UserError(f"An API model needs {name}.base_url=URL and {name}.model=NAME.")
        endpoint = ApiEndpoint.from_settings(settings, name)
        is_team_model = endpoint.model in (TEAM_MODEL, *env.roles)
        self.is_trained = is_team_model if endpoint.trained is None else endpoint.trained
        self._greedy_temperature = None if endpoint.temperature is None else 0.0
        defaults = {
            setting: None if self.is_trained else value
            for setting, value in INSTRUCTED_DEFAULTS.items()
            if getattr(endpoint, setting) == "auto"
        }
        self._client = Client(endpoint.model_copy(update=defaults), name)
        self._roles, self._http_schema = env.roles, env.get_http_schema()
        self._system_prompts = {role: env.get_system_prompt(role) for role in env.roles}

    def generate(self, requests: Sequence[Request]) -> list[list[Generation] | None]:
        if self.is_trained:
            return gather_calls(map(self._generate_trained, requests))
        results = gather_calls(map(self._generate_instructed, requests))
        return [
            None if texts is None else [self._complete_action(request, text) for text in texts]
            for request, texts in zip(requests, results, strict=True)
        ]

    def get_usage(self) -> dict[str, float]:
        return self._client.get_usage()

    def _complete_action(self, request: Request, text: str) -> Generation:
        """An action that cannot be completed is graded as it is."""
        with contextlib.suppress(UserError):
            text = self._http_schema.complete_action(request.observation, text)
        return Generation(text)

    async def _generate_instructed(self, request: Request) -> list[str]:
        instructions, schema = self._system_prompts[request.role]
        messages = _build_messages(request.prompt, instructions)
        # Reasoning models reject `stop` as they reject `temperature`.
        stop = None if self._greedy_temperature is None else list(request.stop_strings[:MAX_STOP_STRINGS])

        async def generate_one(**parameters: Any) -> str:
            text = await self._client.generate_text(messages, schema=schema, stop=stop or None, **parameters)
            for stop_string in request.stop_strings:
                text = text.partition(stop_string)[0]
            return text

        if request.seed is None:
            return [await generate_one(temperature=self._greedy_temperature)] * request.count
        seeds = [(request.seed + index) % SEED_RANGE for index in range(request.count)]
        return await asyncio.gather(*(generate_one(seed=seed) for seed in seeds))

    async def _generate_trained(self, request: Request) -> list[Generation]:
        name, model, grammar = self._client.name, self._client.endpoint.model, request.observation.grammar
        if model in self._roles and model != request.role:
            raise UserError(
                f"{name}.model={model} names one role, but it also has to play {request.role}. "
                f"Set {name}.model={TEAM_MODEL} to give each role its own model."
            )
        is_greedy = request.seed is None
        choices = await self._client.generate_choices(
            _build_messages(request.prompt, None),
            model=request.role if model == TEAM_MODEL else model,
            stop=list(request.stop_strings) or None,
            structured_outputs={"grammar": grammar} if grammar else None,
            grammar=None if grammar else "",  # Otherwise the server would apply the role's default grammar.
            **({"temperature": 0.0} if is_greedy else {"seed": request.seed, "n": request.count}),
        )
        generations = [Generation(text, truncated=reason == "length") for text, reason in choices]
        return generations * request.count if is_greedy else generations


def _build_messages(prompt: str, instructions: str | None) -> list[Message]:
    """The prompt's messages, with `instructions` at the start of a single system message."""
    messages: list[Message] = [{"role": "user", "content": prompt}]
    if isinstance(prompt, ChatPrompt):
        messages = list(prompt.messages)
    if not instructions:
        return messages
    if messages[0]["role"] == "system":
        instructions = f"{instructions}\n\n{messages.pop(0)['content']}"
    return [{"role": "system", "content": instructions}, *messages]
