"""The HTTP contract."""

import json

import pytest

from marl_support.envs.support import TASKS, final_score
from marl_support.evaluation.episodes import compute_outcome
from tests.server.harness import (
    finish_episode,
    list_actions,
    reset_session,
    run_in_process,
    send_action,
    start_server,
)

LOOKUP = {"action_type": "query_order_details"}


def assert_same_episode(client, tree, **query):
    reply = client.post("/reset", params={"seed": tree.seed, **query}).json()
    session, total = reply["session_id"], 0.0
    for prompt, action in list_actions(tree):
        assert reply["observation"]["prompt"] == prompt
        assert not reply["done"]
        reply = send_action(client, session, action).raise_for_status().json()
        total += reply["reward"]["value"]
    success, score = compute_outcome(tree)
    assert reply["done"] and reply["observation"]["is_done"]
    assert total == pytest.approx(score)
    assert reply["final_score"] == pytest.approx(final_score([score]))
    assert reply["info"]["success"] == success
    assert reply["info"]["labels"] == tree.labels


@pytest.mark.parametrize("task", TASKS)
def test_episodes_equal_those_in_process(client, task):
    for seed in range(2):
        assert_same_episode(client, run_in_process(seed, f"env.tasks=[{task}]"), task=task)


def test_simultaneous_roles_send_one_request_each_under_configured_transition():
    settings = ("turn_order=simultaneous", "external.mode=plain")
    with start_server(*settings) as client:
        for seed in range(3):
            assert_same_episode(client, run_in_process(seed, *settings))


@pytest.mark.parametrize("task", TASKS)
def test_greeting_is_valid_first_action(client, task):
    greeting = {"action_type": "respond", "message": "Hello, how can I help?", "role": "support_agent"}
    reply = send_action(client, reset_session(client, task=task), greeting).json()
    assert reply["reward"]["value"] == 0
    assert reply["observation"]["active_role"] == ("supervisor" if TASKS[task].hierarchy else "support_agent")


def test_interleaved_sessions_equal_isolated_ones(client):
    trees = [run_in_process(seed) for seed in range(4)]
    waiting = {reset_session(client, seed=tree.seed): list_actions(tree) for tree in trees}
    while any(waiting.values()):
        for session, left in waiting.items():
            if left:
                send_action(client, session, left.pop(0)[1]).raise_for_status()
    scores = [client.get(f"/state/{session}").json()["final_score"] for session in waiting]
    assert scores == pytest.approx([final_score([compute_outcome(tree)[1]]) for tree in trees])


@pytest.mark.parametrize("client_role", ["support", "supervisor", "manager"])
def test_rewards_of_scripted_roles_are_reported(client, client_role):
    tree = run_in_process(1, "env.tasks=[hierarchy_hard]")
    others = ",".join({"support", "supervisor", "manager"} - {client_role})
    query = {"task": "hierarchy_hard", "seed": 1, "scripted": others, "player": "novice"}
    session = reset_session(client, **query)
    texts = [node.samples[client_role][0].text for node in tree.nodes if client_role in node.samples]
    replies = [send_action(client, session, {"text": text}).json() for text in texts]
    assert {reply["observation"]["active_role"].removesuffix("_agent") for reply in replies} == {client_role}
    assert replies[-1]["done"]
    assert sum(reply["reward"]["value"] for reply in replies) == pytest.approx(compute_outcome(tree)[1])


def test_fully_scripted_episode_ends_at_reset(client):
    reply = client.post("/reset?task=hierarchy_easy&scripted=support_agent&scripted=supervisor").json()
    assert reply["done"] and reply["info"]["success"]
    assert reply["reward"]["value"] == pytest.approx(reply["final_score"])


def test_running_episode_hides_ground_truth_and_private_notes(client):
    seed = next(
        seed
        for seed in range(40)
        if "Risk: legal hold" in list_actions(run_in_process(seed, "env.tasks=[hierarchy_easy]"))[2][0]
    )
    session = reset_session(client, task="hierarchy_easy", seed=seed, view=True)
    send_action(client, session, {"action_type": "respond", "message": "One moment, please."})
    assert client.get(f"/state/{session}").json()["observation"]["risk_note"] == "legal hold"
    review = send_action(
        client, session, {"action_type": "supervisor_approve", "internal_note": "OUR SECRET"}
    )
    for reply in (review, client.get(f"/state/{session}"), client.get(f"/replay/{session}")):
        shown = reply.json()
        del shown["observation"]["policy_context"]  # The handbook names every kind of note.
        assert shown["info"] == {}
        for private in ("OUR SECRET", "legal hold", "seed", "hierarchy_easy"):
            assert private not in json.dumps(shown)


def test_replay_of_finished_episode_has_every_action(client):
    tree, session = run_in_process(2), reset_session(client, seed=2)
    last = finish_episode(client, session, tree)
    replay = client.get(f"/replay/{session}").json()
    played = [json.loads(text) for each in replay["steps"] for text in each["actions"].values()]
    assert played == [action for _, action in list_actions(tree)]
    assert replay["final_score"] == last["final_score"]
    assert send_action(client, session, LOOKUP).status_code == 409


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ('{"action_type": "supervisor_approve"}', 409),
        ('{"action_type": "pass", "role": "manager"}', 409),
        ('{"text": "approve", "role": "supervisor"}', 409),
        ('{"action_type": "respond", "role": "manager"}', 422),
        ('{"action_type": "close", "supervisor_decision": "approve"}', 422),
        ('{"action_type": "close", "remedy": "refund", "amount": NaN}', 422),
        ('{"action_type": "respond", "message": "\\ud800"}', 422),
        ('{"action_type": "dance"}', 422),
        ("[1]", 422),
        ("{", 422),
        ("", 422),
        pytest.param(json.dumps({"action_type": "respond", "message": "a" * 70_000}), 413, id="oversized"),
    ],
)
def test_rejected_step_changes_nothing(client, body, status):
    session = reset_session(client, seed=0)
    before = client.get(f"/replay/{session}").json()
    assert client.post(f"/step?session_id={session}", content=body).status_code == status
    assert client.get(f"/replay/{session}").json() == before


def test_oversized_chunked_body_is_rejected(client):
    assert client.post("/reset", content=iter([b" " * 40_000] * 2)).status_code == 413


@pytest.mark.parametrize(
    "query",
    [
        *("task=impossible", "seed=-1", "seed=x", "scripted=intern", "scripted=manager&player=x"),
        *("player=nobody", "tsak=easy", "evaluation=true", "task=%ff", "split="),
    ],
)
def test_invalid_reset_is_rejected(client, query):
    assert client.post(f"/reset?{query}").status_code == 422


def test_unknown_and_deleted_sessions_are_not_found(client):
    session = reset_session(client)
    assert client.delete(f"/state/{session}").status_code == 204
    for name in (session, "unknown"):
        replies = (
            send_action(client, name, LOOKUP),
            client.get(f"/state/{name}"),
            client.get(f"/replay/{name}"),
        )
        assert [reply.status_code for reply in replies] == [404] * 3


def test_malformed_raw_text_is_penalised_as_in_training(client):
    reply = send_action(client, reset_session(client, seed=0), {"text": "???"}).json()
    assert reply["reward"]["breakdown"] == {"penalty/malformed": -0.1}
    assert reply["reward"]["role_reward"] == {"support_agent": -0.1}
