"""OpenEnv's own client and validator."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from openenv.cli.__main__ import app as openenv_cli
from openenv.core import GenericEnvClient
from typer.testing import CliRunner

from marl_support.envs.support import TASKS
from marl_support.evaluation.episodes import compute_outcome
from tests.server.harness import list_actions, run_in_process, start_server

ROOT = Path(__file__).parents[2]


def connect_openenv(client, **options):
    return GenericEnvClient(base_url=str(client.base_url), connect_timeout_s=60, **options).sync()


def test_episodes_equal_those_in_process(client):
    with connect_openenv(client) as env:
        for task in ("easy", "hierarchy_medium", "hierarchy_hard"):
            tree = run_in_process(3, f"env.tasks=[{task}]")
            result, total = env.reset(seed=3, task=task), 0.0
            for prompt, action in list_actions(tree):
                assert result.observation["prompt"] == prompt
                result = env.step(action)
                total += result.reward
            assert result.done
            assert (result.metadata["success"], total) == pytest.approx(compute_outcome(tree))
            assert env.state()["step_count"] == len(tree.nodes)


def test_conflictbench():
    with start_server("env=conflictbench") as client, connect_openenv(client) as env:
        for seed in range(3):
            tree = run_in_process(seed, "env=conflictbench")
            assert env.reset(seed=seed).observation["prompt"] == tree.nodes[0].prompts["manager"]
            result = env.step(json.loads(tree.nodes[0].samples["manager"][0].text))
            assert result.done and result.reward == pytest.approx(compute_outcome(tree)[1])
        assert client.post("/reset?task=easy").status_code == 422


def test_rejected_request_keeps_connection_and_episode(client):
    with connect_openenv(client) as env:
        with pytest.raises(RuntimeError, match=r"Call reset.*may have expired"):
            env.step({"action_type": "close"})
        env.reset(seed=0)
        with pytest.raises(RuntimeError, match="not of manager"):
            env.step({"action_type": "close", "role": "manager"})
        with pytest.raises(RuntimeError, match="turn of support_agent"):
            env.step({"action_type": "supervisor_approve"})
        with pytest.raises(RuntimeError, match="seed"):
            env.reset(seed=-1)
        assert env.state()["step_count"] == 0
        assert not env.step({"action_type": "query_user_profile", "metadata": {"trace": 1}}).done


def test_connection_can_reset_on_full_server():
    with start_server("max_sessions=1") as client, connect_openenv(client) as env:
        assert env.reset(seed=0).observation != env.reset(seed=1).observation
        assert client.post("/reset").status_code == 429


def test_stock_http_callers_keep_working(client):
    opened = client.post("/reset", json={"seed": 5, "episode_id": "mine"}).json()
    assert (opened["reward"], opened["done"]) == (None, False)
    action = {"action": {"action_type": "query_user_profile", "metadata": {"trace": 1}}}
    alone = client.post("/step", json={**action, "seed": 5}).json()
    assert alone == client.post("/step", json={**action, "session_id": opened["session_id"]}).json()
    assert (alone["reward"], alone["observation"]["step"]) == (0.0, 1)


def test_openenv_validator_passes(client, tmp_path):
    shutil.copy(
        ROOT / "openenv.yaml", tmp_path
    )  # The validator fails if its directory changes while it runs.
    assert "action_type" in client.get("/schema").json()["action"]["properties"]
    for arguments in ([str(tmp_path), "--level", "static", "--skip-build"], ["--url", str(client.base_url)]):
        result = CliRunner().invoke(openenv_cli, ["validate", *arguments])
        assert result.exit_code == 0 and "Verdict: PASS" in result.output, result.output


def test_manifest_matches_server(client):
    manifest = yaml.safe_load((ROOT / "openenv.yaml").read_text())
    steps = {task["name"]: task["max_steps"] for task in manifest["tasks"]}
    assert steps == {name: task.max_steps for name, task in TASKS.items()}
    assert set(manifest["action_space"]["values"]) == set(
        client.get("/schema").json()["action"]["properties"]["action_type"]["enum"]
    )
    assert set(manifest["observation_space"]) == set(client.post("/reset").json()["observation"])
