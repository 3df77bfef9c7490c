"""Chat completions with bounded concurrency, reply validation, a cache and token counts."""

import asyncio
import contextlib
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from pydantic import BaseModel, ValidationError
lazy import openai

from marl_support.llm.cache import DiskCache
from marl_support.llm.chat_format import (
    AttemptError,
    build_request,
    extract_answer,
    normalize_json,
    read_choices,
)
from marl_support.llm.connection import Connection
from marl_support.llm.endpoint import Endpoint
from marl_support.llm.event_loop import register_close_callback
from marl_support.llm.prompts import Message
from marl_support.llm.redaction import redact_text
from marl_support.records.hashing import hash_values

COUNTERS = ("calls", "cache_hits", "retries", "failures", "prompt_tokens", "completion_tokens")
SEED_RANGE = 2**31
"""The widest range of seeds that every server accepts."""

type Choice = tuple[str, str | None]
"""The content of one choice, and its `finish_reason`."""
type Request = dict[str, Any]


class _SchemaError(AttemptError):
    """The reply failed validation. The next attempt tells the model why."""


class Client:
    """Use a client on one event loop at a time. `name` is its config section, for errors and metric names.

    A call that gets no usable reply raises `CallFailed`. An error that further calls would only repeat
    raises `UserError`: a server that has never responded, no valid key, or too many consecutive failures.
    Equal requests share one reply unless they are sampled without a `seed`.
    """

    def __init__(self, endpoint: Endpoint, name: str) -> None:
        self.endpoint, self.name = endpoint, name
        self._counts = Counter(dict.fromkeys(COUNTERS, 0))
        self._connection = Connection(endpoint, name, self._counts)
        self._cache = DiskCache(endpoint.cache_dir, f"{name}.cache_dir") if endpoint.cache_dir else None
        self._semaphore = asyncio.Semaphore(endpoint.concurrency)
        self._in_flight: dict[str, asyncio.Task[str]] = {}
        self._waiter_counts: Counter[asyncio.Task[str]] = Counter()

    async def generate_text(
        self, messages: Sequence[Message], *, schema: Mapping[str, Any] | None = None, **parameters: Any
    ) -> str:
        """The model's complete reply. The server is asked to follow `schema`, which is not checked here.

        `parameters` are request fields, such as `seed` and `stop`.
        """
        request = build_request(self.endpoint, messages, schema, parameters)
        return await self._get_reply(
            request, lambda choices: self._get_answer(choices, schema is not None), str
        )

    async def generate_object[Model: BaseModel](
        self, messages: Sequence[Message], model_class: type[Model], *, seed: int | None = None
    ) -> Model:
        """The model's reply as a valid `model_class`. An invalid reply is retried and never cached."""
        request = build_request(self.endpoint, messages, _get_strict_schema(model_class), {"seed": seed})
        return await self._get_reply(
            request,
            lambda choices: normalize_json(self._get_answer(choices, expects_json=True)),
            model_class.model_validate_json,
        )

    async def generate_choices(self, messages: Sequence[Message], **parameters: Any) -> list[Choice]:
        """Every choice exactly as it was generated, even if it is empty or truncated."""
        request = build_request(self.endpoint, messages, None, parameters)

        def serialize(choices: list[Choice]) -> str:
            if len(choices) != request.get("n", 1):
                raise AttemptError(f"the server returned {len(choices)} choices for n={request.get('n', 1)}")
            return json.dumps(choices)

        return await self._get_reply(request, serialize, lambda text: list(map(tuple, json.loads(text))))

    def get_usage(self) -> dict[str, float]:
        """Running totals, such as `judge/prompt_tokens`."""
        return {f"{self.name}/{counter}": count for counter, count in self._counts.items()}

    async def close(self) -> None:
        """Cancel pending calls and close the connections. The client may then be used on another loop."""
        for task in self._in_flight.values():
            task.cancel()
        self._in_flight, self._semaphore = {}, asyncio.Semaphore(self.endpoint.concurrency)
        await self._connection.close()

    def _get_answer(self, choices: list[Choice], expects_json: bool) -> str:
        content, finish_reason = choices[0]
        if finish_reason == "length":
            raise AttemptError(
                f"the reply was cut off at {self.name}.max_tokens={self.endpoint.max_tokens}, "
                "which also counts reasoning tokens; raise it"
            )
        if not (answer := extract_answer(content, expects_json)):
            raise AttemptError("the reply is empty", is_retryable=True)
        return answer

    async def _get_reply[Result](
        self, request: Request, serialize: Callable[[list[Choice]], str], parse: Callable[[str], Result]
    ) -> Result:
        """`serialize` gives the text to cache, and `parse` turns that into the result."""
        register_close_callback(self.close)
        if request.get("temperature") and "seed" not in request:
            return parse(await self._call(request, serialize, parse, None))
        key = hash_values(self.endpoint.base_url, self.endpoint.extra_query, request)
        if self._cache and (stored := self._cache.get(key)) is not None:
            with contextlib.suppress(ValueError):
                result = parse(stored)
                self._counts["cache_hits"] += 1
                return result
        in_flight = self._in_flight
        if key in in_flight:
            self._counts["cache_hits"] += 1
        else:
            in_flight[key] = asyncio.create_task(self._call(request, serialize, parse, key))
        task = in_flight[key]
        self._waiter_counts[task] += 1
        try:
            return parse(await asyncio.shield(task))
        finally:
            self._waiter_counts[task] -= 1
            if not self._waiter_counts[task]:
                del self._waiter_counts[task], in_flight[key]
                task.cancel()

    async def _call(
        self,
        request: Request,
        serialize: Callable[[list[Choice]], str],
        parse: Callable[[str], object],
        cache_key: str | None,
    ) -> str:
        # A call holds the semaphore while it backs off, so an overloaded server sees less traffic.
        async with self._semaphore:
            self._counts["calls"] += 1
            attempt, sent = 0, request
            while True:
                try:
                    reply = await self._attempt(sent, serialize, parse)
                    break
                except AttemptError as error:
                    if not error.is_retryable or attempt == self.endpoint.retries:
                        raise self._connection.record_failure(error) from None
                    if not isinstance(error, _SchemaError):
                        await asyncio.sleep(self.endpoint.backoff * 2**attempt)
                    attempt += 1
                    self._counts["retries"] += 1
                    sent = _vary_request(request, attempt, error)
        self._connection.record_success()
        if self._cache and cache_key:
            self._cache.put(cache_key, reply)
        return reply

    async def _attempt(
        self, request: Request, serialize: Callable[[list[Choice]], str], parse: Callable[[str], object]
    ) -> str:
        response = await self._connection.post(request)
        with contextlib.suppress(LookupError, TypeError):
            for counter in ("prompt_tokens", "completion_tokens"):
                self._counts[counter] += response["usage"][counter]
        reply = redact_text(serialize(read_choices(response)), self._connection.keys)
        try:
            parse(reply)
        except ValidationError as error:
            first = error.errors()[0]
            problem = ": ".join([*map(str, first["loc"]), first["msg"]])
            raise _SchemaError(f"the reply does not fit the schema ({problem})", is_retryable=True) from None
        return reply


@cache
def _get_strict_schema(model_class: type[BaseModel]) -> Mapping[str, Any]:
    """The schema that `chat.completions.parse` sends. That method cannot read a fenced reply."""
    return openai.pydantic_function_tool(model_class)["function"]["parameters"]


def _vary_request(request: Request, attempt: int, error: AttemptError) -> Request:
    """An identical request would repeat an invalid reply, so change its seed and name the error."""
    varied = dict(request)
    if "seed" in request:
        varied["seed"] = int(hash_values(request["seed"], attempt), 16) % SEED_RANGE
    if isinstance(error, _SchemaError):
        first, *others = request["messages"]
        note = f"Attempt {attempt} was rejected because {error}. Correct that."
        varied["messages"] = [{**first, "content": f"{first['content']}\n{note}"}, *others]
    return varied
