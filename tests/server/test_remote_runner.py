"""Evaluation on a server gives the trees that it gives in process."""

import threading
from contextlib import closing, contextmanager

import httpx
import pytest

from marl_support.envs.remote.http_client import CONNECTION_COUNT, KEY_VARIABLE, ServerClient
from marl_support.errors import UserError
from marl_support.evaluation.episodes import compute_result, run_episodes
from marl_support.evaluation.remote_runner import RemoteEnvRunner
from marl_support.policies.base import make_scripted_team
from tests.llm.mock_server import Reply
from tests.server.harness import AUCTION, build_local_runner, start_server
from tests.server.test_safety import fill_schema, make_llm_overrides


@contextmanager
def open_runners(*overrides):
    local = build_local_runner(*overrides)
    with start_server(*overrides) as client:
        yield local, RemoteEnvRunner(str(client.base_url), local)


@pytest.mark.parametrize(
    ("overrides", "player"),
    [
        (("max_sessions=3",), "novice"),
        (("turn_order=simultaneous", "external.mode=plain"), "novice"),
        (("env=conflictbench",), "novice"),
        (AUCTION, "expert"),
    ],
)
def test_remote_trees_equal_local_trees(overrides, player):
    with open_runners(*overrides) as (local, remote):
        team = make_scripted_team(local.env, player)
        expected = list(run_episodes(local, team, range(8), "test"))
        assert list(remote.run_episodes(team, range(8), "test", None)) == expected


def test_judge_failure_changes_neither_success_nor_episode_count():
    with open_runners(*AUCTION, "+env.judge_fails_on=1") as (local, remote):
        team = make_scripted_team(local.env, "expert")
        trees = list(remote.run_episodes(team, range(4), "test", None))
        assert trees == list(run_episodes(local, team, range(4), "test"))
    result = compute_result(trees)
    assert (result.success, result.episodes, result.unjudged, result.errors) == (0.5, 4, 1, 0)


def test_failed_transition_call_fails_only_that_episode(llm_server):
    llm_server.script, llm_server.respond = [Reply(status=400)], lambda request: fill_schema(request, "Fine.")
    expert = (
        "external.mode=expert_edits",
        "external.expert_model=m",
        f"external.expert.base_url={llm_server.url}",
    )
    with open_runners(*AUCTION, *expert, "max_sessions=2") as (local, remote):
        trees = remote.run_episodes(make_scripted_team(local.env, "expert"), range(4), "test", None)
        assert sum(tree.failed for tree in trees) == 1


def test_steps_share_connection_pool_and_run_concurrently(llm_server, monkeypatch):
    barrier, client_ports, send = threading.Barrier(2, timeout=30), set(), httpx.Client.send

    def judge_in_pairs(request):
        barrier.wait()
        return fill_schema(request, 4)

    def record_port(client, request, **options):
        response = send(client, request, **options)
        client_ports.add(response.extensions["network_stream"].get_extra_info("client_addr")[1])
        return response

    llm_server.respond = judge_in_pairs
    monkeypatch.setattr(httpx.Client, "send", record_port)
    with open_runners(*make_llm_overrides("judge", llm_server), "judge.retries=0") as (local, remote):
        team = make_scripted_team(local.env, "expert")
        trees = list(run_episodes(local.copy_without_llm(), team, range(40), "test"))
        seeds = next(
            [first.seed, second.seed]
            for first in trees
            for second in trees[first.seed + 1 :]
            if len(first.nodes) == len(second.nodes)
        )
        result = compute_result(list(remote.run_episodes(team, seeds, "test", None)))
    assert (result.success, result.unjudged) == (1.0, 0)
    assert 2 <= len(client_ports) <= min(4, CONNECTION_COUNT)


def test_scripted_player_that_needs_private_data_is_reported():
    with open_runners(*AUCTION) as (local, remote), pytest.raises(UserError, match="set `view`"):
        list(remote.run_episodes(make_scripted_team(local.env, "insider"), [0], "test", None))


def test_settings_route_reports_fingerprint(client):
    assert client.get("/settings").json()["env_fingerprint"] == build_local_runner().env_fingerprint


def test_settings_route_omits_endpoint_addresses(llm_server):
    with start_server(*make_llm_overrides("judge", llm_server)) as client:
        response = client.get("/settings")
    assert response.json()["judge.model"] == "mock" and "127.0.0.1" not in response.text


def test_502_from_proxy_is_not_taken_for_judge_failure(llm_server):
    llm_server.script = [Reply(raw="<h1>Bad Gateway</h1>", status=502)]
    with closing(ServerClient(llm_server.url)) as client, pytest.raises(UserError, match=r"502.*Bad Gateway"):
        client.send("POST", "/step", {"model": "mock", "messages": []})


def test_key_is_not_sent_to_proxy(client, llm_server, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "shared-key")
    for name in ("HTTP_PROXY", "http_proxy"):
        monkeypatch.setenv(name, llm_server.url.removesuffix("/v1"))
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    with closing(ServerClient(str(client.base_url))) as remote:
        assert remote.send("POST", "/reset", {})["session_id"]
    assert llm_server.requests == []
