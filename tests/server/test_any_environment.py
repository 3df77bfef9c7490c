"""The server on environments that it does not know, and on arbitrary input."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.server.auction import Auction
from tests.server.harness import AUCTION, reset_session, send_action, start_server


@pytest.fixture(scope="module")
def auction_client():
    prepare_count = Auction.prepare_count
    with start_server(*AUCTION) as client:
        assert Auction.prepare_count == prepare_count + 1
        yield client


def test_http_schema_hooks_and_cause_reach_client(auction_client):
    reply = auction_client.post("/reset?task=short&seed=4").json()
    assert reply["observation"]["messages"][0] == {"role": "system", "content": "first"}
    assert reply["observation"]["stop_strings"] == ["\n"]
    rejected = send_action(auction_client, reply["session_id"], {"action": "raise"})
    assert (rejected.status_code, rejected.json()) == (422, {"detail": "The bid has no amount."})
    send_action(auction_client, reply["session_id"], {"action": "minimum"}).raise_for_status()
    last = send_action(auction_client, reply["session_id"], {"action": "raise", "amount": 3}).json()
    assert (last["done"], last["reward"]["value"], last["reward"]["step_total"]) == (True, 0.5, 1)
    assert (last["info"]["cause"], last["info"]["labels"]) == ("The bids were too low.", {"parity": "0"})
    assert auction_client.post("/reset?task=long").json() == {"detail": "task must be short."}


@pytest.mark.parametrize("text", ["not a number", "exit"])
def test_exception_in_environment_is_503_and_changes_nothing(auction_client, text):
    session = reset_session(auction_client, scripted="second")
    assert send_action(auction_client, session, {"text": text}).status_code == 503
    assert send_action(auction_client, session, {"text": "1"}).status_code == 200
    assert auction_client.get(f"/state/{session}").json()["step_count"] == 1


def test_slow_step_does_not_block_event_loop(auction_client, monkeypatch):
    session = reset_session(auction_client, scripted="second")
    monkeypatch.setattr(Auction, "step_barrier", barrier := threading.Barrier(2, timeout=30))
    with ThreadPoolExecutor(1) as executor:
        pending = executor.submit(send_action, auction_client, session, {"text": "1"})
        barrier.wait()
        assert auction_client.get(f"/state/{session}").json()["step_count"] == 0
        barrier.wait()
        assert pending.result().status_code == 200


def test_numpy_values_are_serialised():
    with start_server("env._target_=tests.server.auction.NumpyAuction") as client:
        reply = send_action(client, reset_session(client, scripted="second"), {"text": "1"}).json()
    assert (reply["final_score"], reply["info"]["success"], reply["info"]["facts"]) == (0.5, True, {"n": 2})


def test_custom_task_is_served(tmp_path):
    (tmp_path / "rows.jsonl").write_text(json.dumps({"prompt": "Say a word."}))
    functions = (
        "env.formatters=[tests.server.auction.format_row]",
        "env.reward=tests.server.auction.count_characters",
    )
    with start_server("env=custom", f"env.dataset={tmp_path / 'rows.jsonl'}", *functions) as client:
        reply = client.post("/reset").raise_for_status().json()
        assert reply["observation"]["prompt"] == "Say a word."
        assert send_action(client, reply["session_id"], {"text": "four"}).json()["final_score"] == 4
        for query in ("player=expert", "scripted=agent_0", "task=easy"):
            assert client.post(f"/reset?{query}").status_code == 422
        assert client.get("/settings").json()["env.dataset"].startswith("sha256:")


FIELD_NAMES = st.sampled_from(
    [
        *("action", "action_type", "amount", "message", "remedy", "role", "text", "metadata", "session_id"),
        *(
            "seed",
            "task",
            "split",
            "scripted",
            "player",
            "view",
            "method",
            "params",
            "id",
            "jsonrpc",
            "index",
        ),
    ]
)
FIELD_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters(), max_size=5)
    | st.sampled_from(["close", "respond", "refund", "2.0", "tools/call", "\ud800", 10**400]),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(FIELD_NAMES, values, max_size=3),
    max_leaves=4,
)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(body=st.dictionaries(FIELD_NAMES, FIELD_VALUES, max_size=3) | FIELD_VALUES)
def test_no_body_causes_server_error(client, body):
    paths = ["/reset", "/step", f"/step?session_id={reset_session(client, seed=0)}", "/mcp"]
    for path in [*paths, *(f"/marl-support/{name}" for name in ("tasks", "num_tasks", "task", "task_range"))]:
        response = client.post(path, content=json.dumps(body), headers={"Content-Type": "application/json"})
        assert response.status_code not in (500, 502, 503), path


@pytest.mark.parametrize(
    "path", ["/docs", "/openapi.json", "/schema", "/state", "/x/splits", "/state/%00", "/%ff"]
)
def test_no_path_causes_server_error(client, path):
    assert client.get(path).status_code < 500
