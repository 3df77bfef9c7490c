"""A trained team behind OpenAI's chat completions API, with one model name for each role."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import Any

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from marl_support.engine.sampling import Generation
from marl_support.errors import UserError
from marl_support.policies.loaded_team import LoadedRole, LoadedTeam
from marl_support.server.batcher import Accepted, Batcher, Finished, Job, PartialText
from marl_support.server.chat_request import ChatRequest
from marl_support.server.json_io import Json, RequestError, make_json_response, read_json_body
from marl_support.server.middleware import AccessMiddleware
from marl_support.server.settings import ServerSettings

ERROR_CODES = frozendict({401: "invalid_api_key", 404: "not_found", 429: "rate_limit_exceeded"})


def create_team_app(team: LoadedTeam, settings: ServerSettings) -> ASGIApp:
    batcher, start_time = Batcher(settings.max_sessions), int(time.time())
    app = FastAPI(
        openapi_url=None,
        lifespan=lambda _: batcher.run_in_background(),
        exception_handlers={RequestError: _handle_error, HTTPException: _handle_error},
    )

    def get_role(name: str) -> LoadedRole:
        if name not in team:
            raise RequestError(
                404, f"The model {name[:80]!r} does not exist. The models are: {', '.join(team)}."
            )
        return team[name]

    def describe_model(role: LoadedRole) -> Json:
        return {"id": role.name, "object": "model", "created": start_time, "owned_by": "marl-support"}

    @app.post("/v1/chat/completions")
    async def create_chat_completion(request: Request) -> Response:
        try:
            body = ChatRequest.model_validate(await read_json_body(request, 400))
            role, messages = get_role(body.model), [message.to_dict() for message in body.messages]
            sampling_request = replace(role.make_request(messages, body.get_options()), count=body.n)
        except ValidationError as error:
            raise RequestError.from_validation_error(error, 400) from None
        except UserError as error:
            raise RequestError(400, str(error)) from None
        job = batcher.submit(role.sampler, sampling_request, body.stream)
        watcher = asyncio.create_task(_cancel_on_disconnect(request, job))
        try:
            return await _respond(job, body)
        finally:
            watcher.cancel()

    @app.get("/v1/models")
    async def list_models() -> Response:
        return make_json_response({"object": "list", "data": list(map(describe_model, team.values()))})

    @app.get("/v1/models/{name}")
    async def get_model(name: str) -> Response:
        return make_json_response(describe_model(get_role(name)))

    @app.get("/health")
    async def get_health() -> Response:
        return make_json_response({"status": "healthy"})

    return AccessMiddleware(app, settings, _render_error)


async def _cancel_on_disconnect(request: Request, job: Job) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    job.publish(RequestError(400, "The client has disconnected."))
    job.is_cancelled = True


async def _respond(job: Job, body: ChatRequest) -> Response:
    """The status is sent only after the request has been validated."""
    accepted = await job.get_event()
    assert isinstance(accepted, Accepted)
    header = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": body.model}
    if body.stream:
        chunks = _stream_chunks(
            job, body, header | {"object": "chat.completion.chunk"}, accepted.prompt_tokens
        )
        return StreamingResponse(
            chunks, media_type="text/event-stream", headers={"Cache-Control": "no-cache"}
        )
    finished = await job.get_event()
    assert isinstance(finished, Finished)
    choices = [
        {
            "index": index,
            "message": {"role": "assistant", "content": generation.text},
            "logprobs": None,
            "finish_reason": _get_finish_reason(generation),
        }
        for index, generation in enumerate(finished.generations)
    ]
    usage = _count_usage(accepted.prompt_tokens, finished.generations)
    return make_json_response(header | {"object": "chat.completion", "choices": choices, "usage": usage})


async def _stream_chunks(
    job: Job, body: ChatRequest, header: Json, prompt_tokens: int
) -> AsyncIterator[bytes]:
    def encode_delta(index: int, delta: Json, finish_reason: str | None = None) -> bytes:
        choice = {"index": index, "delta": delta, "finish_reason": finish_reason}
        return _encode_event(header | {"choices": [choice]})

    sent_lengths = defaultdict[int, int](int)
    try:
        for index in range(body.n):
            yield encode_delta(index, {"role": "assistant", "content": ""})
        while isinstance(event := await job.get_event(), PartialText):
            if content := event.text[sent_lengths[event.choice_index] :]:
                sent_lengths[event.choice_index] = len(event.text)
                yield encode_delta(event.choice_index, {"content": content})
        assert isinstance(event, Finished)
        for index, generation in enumerate(event.generations):
            yield encode_delta(index, {}, _get_finish_reason(generation))
        if body.stream_options.include_usage:
            yield _encode_event(
                header | {"choices": [], "usage": _count_usage(prompt_tokens, event.generations)}
            )
    except RequestError as error:
        yield _encode_event(_describe_error(error))
    finally:
        job.is_cancelled = True
    yield b"data: [DONE]\n\n"


def _encode_event(content: Any) -> bytes:
    return b"data: " + msgspec.json.encode(content) + b"\n\n"


def _get_finish_reason(generation: Generation) -> str:
    return "length" if generation.truncated else "stop"


def _count_usage(prompt_tokens: int, generations: Sequence[Generation]) -> Json:
    completion_tokens = sum(len(each.completion.tokens) for each in generations if each.completion)
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
    }


def _describe_error(error: RequestError) -> Json:
    kind = "invalid_request_error" if error.status < 500 else "server_error"
    return {
        "error": {"message": str(error), "type": kind, "param": None, "code": ERROR_CODES.get(error.status)}
    }


def _render_error(error: RequestError) -> Response:
    return make_json_response(_describe_error(error), error.status)


async def _handle_error(_: Request, error: RequestError | HTTPException) -> Response:
    return _render_error(
        error if isinstance(error, RequestError) else RequestError(error.status_code, error.detail)
    )
