"""Keys, limits, concurrency and the LLM passes."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect as open_socket

from marl_support.cli.serve import build_server
from marl_support.envs.remote.http_client import KEY_VARIABLE
from marl_support.errors import UserError
from marl_support.server.json_io import RequestError
from marl_support.server.sessions import Session, SessionStore
from marl_support.server.settings import ServerSettings
from tests.llm.mock_server import Reply
from tests.server.harness import (
    compose_invocation,
    finish_episode,
    list_actions,
    reset_session,
    run_in_process,
    send_action,
    start_server,
)
from tests.server.test_openenv import connect_openenv

QUESTION = {"action_type": "request_info", "message": "Which order is it, please?"}


def make_llm_overrides(group, server):
    return f"{group}=llm", f"{group}.base_url={server.url}", f"{group}.model=mock", f"{group}.cache_dir=null"


def fill_schema(request, mark):
    schema = request.body["response_format"]["json_schema"]["schema"]
    return json.dumps(dict.fromkeys(schema["properties"], mark))


def test_non_loopback_host_requires_key(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, " ")
    assert (ServerSettings().host, ServerSettings().port) == ("127.0.0.1", 7860)
    with pytest.raises(UserError, match=KEY_VARIABLE):
        build_server(compose_invocation("host=0.0.0.0"))  # Building a server binds nothing.


def test_key_is_required_for_http_and_websockets(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "open sesame")
    key = {"X-API-Key": "open sesame"}
    with start_server() as client:
        assert client.get("/health").status_code == 200
        for path in ("/reset", "/step", "/mcp"):
            assert client.post(path).status_code == 401
            assert client.post(path, headers={"X-API-Key": "open"}).status_code == 401
        assert client.post("/reset", headers={"Authorization": "Bearer open sesame"}).status_code == 200
        assert "sesame" not in client.get("/settings", headers=key).raise_for_status().text
        with pytest.raises(ConnectionError, match="403"), connect_openenv(client):
            pass
        with connect_openenv(client, headers=key) as env:
            assert not env.reset().done


def test_foreign_origin_is_rejected_without_key(client):
    assert client.post("/reset", headers={"Origin": "https://shop.example"}).status_code == 403
    assert client.post("/reset", headers={"Origin": "http://localhost:8888"}).status_code == 200


def test_full_server_evicts_only_finished_or_unused_sessions():
    with start_server("max_sessions=2") as client:
        unused, finishing, running = (reset_session(client, seed=seed) for seed in (2, 0, 1))
        assert client.get(f"/state/{unused}").status_code == 404
        send_action(client, running, QUESTION).raise_for_status()
        assert send_action(client, finishing, {"action_type": "dance"}).status_code == 422
        assert client.post("/reset").status_code == 429
        finish_episode(client, finishing, run_in_process(0))
        reset_session(client)
        assert [client.get(f"/state/{each}").status_code for each in (finishing, running)] == [404, 200]


def test_idle_sessions_expire_and_used_ones_stay():
    now = [0.0]
    sessions = SessionStore(capacity=2, idle_seconds=10, clock=lambda: now[0])
    used, idle = (Session(SimpleNamespace(done=False)) for _ in range(2))
    sessions.add(used)
    sessions.add(idle)
    now[0] = 6
    sessions.get(used.id)
    now[0] = 12
    assert sessions.get(used.id) is used and len(sessions) == 1
    with pytest.raises(RequestError, match="expired"):
        sessions.get(idle.id)


def test_idle_websocket_is_closed():
    with start_server("idle_seconds=0.05") as client:
        url = str(client.base_url.copy_with(scheme="ws", path="/ws"))
        with open_socket(url, proxy=None, open_timeout=60) as socket, pytest.raises(ConnectionClosed):
            socket.recv(timeout=60)


def test_slow_judge_blocks_only_its_own_session(llm_server):
    asked, released = threading.Event(), threading.Event()

    def judge(request):
        if not asked.is_set():
            asked.set()
            released.wait(60)
        return fill_schema(request, 0)

    llm_server.respond = judge
    *opening, (_, closing) = list_actions(run_in_process(0, player="expert"))
    with start_server(*make_llm_overrides("judge", llm_server)) as client, ThreadPoolExecutor(2) as threads:
        slow = reset_session(client, seed=0)
        for _, action in opening:
            send_action(client, slow, action)
        twice = [threads.submit(send_action, client, slow, closing) for _ in range(2)]
        assert asked.wait(60)
        other = finish_episode(client, reset_session(client, seed=1), run_in_process(1, player="expert"))
        assert other["info"]["success"] and other["final_score"] < 0.7
        assert not any(future.done() for future in twice)
        released.set()
        assert sorted(future.result().status_code for future in twice) == [200, 409]
        assert client.get(f"/state/{slow}").json()["step_count"] == len(opening) + 1


def test_step_can_be_repeated_after_judge_failure(llm_server):
    llm_server.script, llm_server.respond = [Reply(status=500)], lambda request: fill_schema(request, 1)
    *opening, (_, closing) = list_actions(run_in_process(0, player="expert"))
    with start_server(*make_llm_overrides("judge", llm_server), "judge.retries=0") as client:
        session = reset_session(client, seed=0)
        for _, action in opening:
            send_action(client, session, action)
        assert send_action(client, session, closing).status_code == 502
        assert send_action(client, session, closing).json()["info"]["success"]


def test_llm_customer_writes_replies(llm_server):
    words = "Yes, I am still here and waiting."
    llm_server.respond = lambda request: (
        fill_schema(request, words) if "response_format" in request.body else words
    )
    with start_server(*make_llm_overrides("customer", llm_server)) as client:
        reply = send_action(client, reset_session(client, task="easy", seed=0), QUESTION).json()
    assert words in reply["observation"]["conversation_history"][-1]["content"]
