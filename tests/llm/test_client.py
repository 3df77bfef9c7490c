"""Requests, replies, retries and the cache."""

import asyncio
import email.utils
import json
import socket
import subprocess
import sys
import threading
import time

import anyio
import pytest
from pydantic import BaseModel, Field

from marl_support.errors import CallFailed, UserError
from marl_support.llm import Client, Endpoint, build_data_messages, event_loop_scope
from marl_support.llm.event_loop import THREAD_NAME, gather_calls, start_calls
from tests.llm.calls import VALID_REPLY, Score, make_client, make_messages, request_scores, run_and_close
from tests.llm.mock_server import Reply

RETRIED_REPLIES = {
    "HTTP 429": Reply("slow down", status=429),
    "HTTP 503": Reply("overloaded", status=503),
    "empty": Reply(""),
    "finite": Reply('{"score": NaN}'),
    "schema": Reply("Five out of five."),
    "not a chat completion": Reply(raw="<html>gateway</html>"),
    "provider is down": Reply(raw='{"error": {"message": "provider is down"}}'),
    "finish_reason=error": Reply(VALID_REPLY, finish_reason="error"),
}


@pytest.mark.parametrize("cause", RETRIED_REPLIES)
def test_transient_error_is_retried_and_never_cached(llm_server, cause, tmp_path):
    llm_server.script = [RETRIED_REPLIES[cause], VALID_REPLY, RETRIED_REPLIES[cause], RETRIED_REPLIES[cause]]
    client = make_client(llm_server, retries=1, cache_dir=tmp_path)
    recovered, failed = request_scores(client, "a", "b")
    assert recovered == 0.5
    assert isinstance(failed, CallFailed) and cause in str(failed)
    assert [client.get_usage()[f"judge/{name}"] for name in ("calls", "retries", "failures")] == [2, 2, 1]
    assert [path.read_text() for path in tmp_path.iterdir()] == [VALID_REPLY]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply('{"action_type":"clo', finish_reason="length"), "judge.max_tokens=256"),
        (Reply(None, finish_reason="length"), "judge.max_tokens=256"),
        (Reply(refusal="I cannot help with that."), "refused"),
        (Reply("context too long", status=400), "context too long"),
    ],
)
def test_permanent_error_fails_after_one_request(llm_server, tmp_path, reply, cause):
    llm_server.respond = lambda request: reply
    client = make_client(llm_server, cache_dir=tmp_path)
    with pytest.raises(CallFailed, match=cause):
        run_and_close(client, client.generate_text(make_messages()))
    assert (len(llm_server.requests), client.get_usage()["judge/failures"]) == (1, 1)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "content",
    [
        '<think>Perhaps {"score": 1}.</think>\n{"score": 0.5}',
        'The template opened the block.</think>{"score": 0.5}',
        '```json\n{"score": 0.5}\n```',
        '<think>\n</think>Here it is:\n```\n{"score": 0.5}\n```\nDone.',
        [{"type": "thinking"}, {"type": "text", "text": '{"score":'}, {"type": "text", "text": " 0.5}"}],
    ],
)
def test_reasoning_fences_and_content_parts_are_unwrapped(llm_server, content):
    llm_server.script = [Reply(content)]
    assert request_scores(make_client(llm_server, retries=0), "a") == [0.5]


def test_free_text_keeps_code_fences_and_replaces_lone_surrogates(llm_server, tmp_path):
    llm_server.script = ["```python\nx = 1\n``` \ud83d"]
    client = make_client(llm_server, cache_dir=tmp_path)
    text = run_and_close(client, client.generate_text(make_messages("half \ud83d")))
    assert text == "```python\nx = 1\n``` \ufffd" == next(tmp_path.iterdir()).read_text()


def test_whole_float_is_accepted_as_integer_and_optional_field_is_required(llm_server):
    class Marks(BaseModel):
        mark: int = Field(strict=True)
        note: str | None = None

    llm_server.script = ['{"mark": 4.0, "note": "\\ud83d"}']
    client = make_client(llm_server, retries=0)
    marks = run_and_close(client, client.generate_object(make_messages(), Marks))
    assert marks == Marks(mark=4, note="\ufffd")
    specification = llm_server.requests[0].body["response_format"]["json_schema"]
    assert specification["strict"] and specification["schema"]["required"] == ["mark", "note"]


def test_schema_with_optional_property_is_not_sent_as_strict(llm_server):
    schema = {"type": "object", "properties": {"a": {"type": "string"}}, "additionalProperties": False}
    client = make_client(llm_server)
    assert run_and_close(client, client.generate_text(make_messages(), schema=schema)) == "ok"
    specification = {"name": "answer", "schema": schema, "strict": True}
    forced = {"response_format": {"type": "json_schema", "json_schema": specification}}
    with pytest.raises(CallFailed, match="Missing 'a'"):
        run_and_close(client, client.generate_text(make_messages(), **forced))


def test_retry_of_invalid_reply_changes_seed_and_names_error(llm_server):
    llm_server.script = ['{"score": "high"}', '{"score": "high"}', VALID_REPLY]
    client = make_client(llm_server)
    run_and_close(client, client.generate_object(build_data_messages("Score it.", {}), Score, seed=7))
    assert len({request.body["seed"] for request in llm_server.requests}) == 3
    assert "score: Input should be a valid number" in llm_server.requests[1].body["messages"][0]["content"]


def test_reasoning_model_gets_only_parameters_that_it_accepts(llm_server):
    llm_server.respond = lambda request: VALID_REPLY
    client = make_client(llm_server, model="o4-mini", temperature=None, reasoning_effort="low")
    assert request_scores(client, "a") == [0.5]
    assert llm_server.requests[0].body["max_completion_tokens"] == 256
    (error,) = request_scores(make_client(llm_server, model="o4-mini"), "a")
    assert "temperature" in str(error)


def test_legacy_max_tokens_and_merged_system_message(llm_server):
    settings = {"model": "gemma-2", "max_tokens_parameter": "max_tokens", "merge_system_message": True}
    client = make_client(llm_server, **settings)
    assert run_and_close(client, client.generate_text(build_data_messages("Score it.", {"a": 1}))) == "ok"
    (request,) = llm_server.requests
    assert request.body["max_tokens"] == 256
    assert request.prompt.startswith("Score it.") and request.prompt.endswith('{"a": 1}')


def test_extra_body_is_sent_and_is_part_of_cache_key(llm_server, tmp_path):
    llm_server.respond, llm_server.extra_parameters = lambda request: VALID_REPLY, {"think"}
    for think in (True, False, True):
        request_scores(make_client(llm_server, cache_dir=tmp_path, extra_body={"think": think}), "a")
    assert [request.body["think"] for request in llm_server.requests] == [True, False]


@pytest.mark.parametrize(
    ("make_headers", "expected"),
    [
        (lambda: {"Retry-After": "1.5"}, 1.5),
        (lambda: {"retry-after-ms": "2500"}, 2.5),
        (lambda: {"Retry-After": email.utils.formatdate(time.time() + 100, usegmt=True)}, 90),
        (dict, 35),
    ],
)
def test_retry_delay_follows_retry_after_or_backoff(llm_server, monkeypatch, make_headers, expected):
    delays = []

    async def record_delay(seconds):
        delays.append(seconds)

    monkeypatch.setattr(anyio, "sleep", record_delay)
    llm_server.script = [Reply(status=429, headers=make_headers()), VALID_REPLY]
    assert request_scores(make_client(llm_server, backoff=40), "a") == [0.5]
    assert delays == [pytest.approx(expected, rel=0.15)]


@pytest.mark.parametrize("reply", [Reply(hang=True), Reply(trickle=True)])
def test_timeout_bounds_whole_attempt(llm_server, reply):
    llm_server.script = [VALID_REPLY, reply]
    score, error = request_scores(make_client(llm_server, retries=0, timeout=2), "a", "b")
    assert score == 0.5
    assert isinstance(error, CallFailed) and "no reply within" in str(error)


def test_only_consecutive_failures_are_fatal(llm_server):
    failure = Reply("down", status=500)
    llm_server.script = [failure, VALID_REPLY, failure, failure]
    results = request_scores(make_client(llm_server, retries=0, max_consecutive_failures=2), *"abcde")
    assert [type(result) for result in results] == [CallFailed, float, CallFailed, UserError, UserError]
    assert len(llm_server.requests) == 4


def test_unreachable_server_is_fatal():
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed_port.getsockname()[1]}/v1"
        (error,) = request_scores(Client(Endpoint(base_url=url, model="m", backoff=0), "judge"), "a")
    assert isinstance(error, UserError) and url in str(error) and "Start the server" in str(error)


def test_unknown_model_is_fatal(llm_server):
    llm_server.script = [Reply("no such model", status=404)]
    (error,) = request_scores(make_client(llm_server), "a")
    assert isinstance(error, UserError) and "judge.model" in str(error)


def test_equal_requests_are_sent_once(llm_server, tmp_path):
    llm_server.respond = lambda request: VALID_REPLY
    first, second = make_client(llm_server, cache_dir=tmp_path), make_client(llm_server, cache_dir=tmp_path)
    scores = request_scores(first, "a", "a", "b", concurrently=True) + request_scores(second, "a", "b")
    assert scores == [0.5] * 5
    assert len(llm_server.requests) == 2
    assert [first.get_usage()[f"judge/{name}_tokens"] for name in ("prompt", "completion")] == [20, 6]
    assert (second.get_usage()["judge/prompt_tokens"], second.get_usage()["judge/cache_hits"]) == (0, 2)


@pytest.mark.parametrize("content", [b"", b"\xff", json.dumps({"other": 1}).encode()])
def test_damaged_cache_entry_is_replaced(llm_server, tmp_path, content):
    llm_server.respond = lambda request: VALID_REPLY
    request_scores(make_client(llm_server, cache_dir=tmp_path), "a")
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(content)
    assert request_scores(make_client(llm_server, cache_dir=tmp_path), "a") == [0.5]
    assert entry.read_text() == VALID_REPLY


def test_unseeded_samples_are_not_shared(llm_server, tmp_path):
    llm_server.respond = lambda request: VALID_REPLY
    request_scores(make_client(llm_server, cache_dir=tmp_path, temperature=1.0), "a", "a", concurrently=True)
    assert len(llm_server.requests) == 2


def test_cancelling_one_waiter_does_not_cancel_shared_request(llm_server):
    client = make_client(llm_server)

    async def cancel_first():
        first, second = (asyncio.create_task(client.generate_text(make_messages())) for _ in range(2))
        await asyncio.sleep(0)
        first.cancel()
        return await second

    assert run_and_close(client, cancel_first()) == "ok"


def test_concurrency_limit_is_reached_and_not_exceeded(llm_server):
    barrier, active, active_counts = threading.Barrier(3, timeout=20), set(), []

    def respond(request):
        active.add(request.prompt)
        barrier.wait()
        active_counts.append(len(active))
        barrier.wait()
        active.remove(request.prompt)
        return VALID_REPLY

    llm_server.respond = respond
    assert (
        request_scores(make_client(llm_server, concurrency=3), *"abcdefghi", concurrently=True) == [0.5] * 9
    )
    assert max(active_counts) == 3


def test_event_loop_scope_joins_thread_and_leaves_client_reusable(llm_server):
    def is_loop_running():
        return any(thread.name == THREAD_NAME for thread in threading.enumerate())

    client = make_client(llm_server, concurrency=1)
    llm_server.respond = lambda request: Reply(hang=request.prompt == "hang", content="ok")
    for _ in range(2):
        with event_loop_scope():
            with event_loop_scope():
                assert gather_calls(client.generate_text(make_messages(text)) for text in "ab") == ["ok"] * 2
            assert is_loop_running()
            pending = start_calls(client.generate_text(make_messages(text)) for text in ["hang"])
        assert pending.done() and not is_loop_running()


def test_importing_client_does_not_load_sdk():
    code = "import sys, marl_support.llm; sys.exit('openai' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
