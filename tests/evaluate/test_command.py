"""`marl-support evaluate` with teams that need no model."""

import errno
import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from marl_support.envs.remote.http_client import KEY_VARIABLE
from marl_support.envs.support import SupportEnv, parse
from marl_support.errors import UserError
from marl_support.evaluation.episodes import run_episodes
from marl_support.policies.base import ScriptedPolicy, make_scripted_team
from marl_support.records.run import RunFolder
from marl_support.rollout.env_runner import EnvRunner
from tests.conftest import get_error
from tests.llm.mock_server import Reply
from tests.server.harness import start_server


def api(server):
    return "team=api", f"api.base_url={server.url}", "api.model=mock", "api.retries=0"


def get_expert_actions(episodes):
    """The expert's answer to every prompt that it meets, in JSON."""
    runner = EnvRunner(SupportEnv())
    return {
        prompt: parse(node.samples[role][0].text, role).model_dump_json(exclude_none=True)
        for tree in run_episodes(runner, make_scripted_team(runner.env, "expert"), range(episodes), "test")
        for node in tree.nodes
        for role, prompt in node.prompts.items()
    }


def test_the_script_reports_a_team_and_never_imports_torch(tmp_path):
    script = Path(__file__).parents[2] / "scripts" / "evaluate.py"
    command = [sys.executable, "-X", "importtime", script, "eval.episodes=40"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "task=hierarchy_hard" in done.stdout and "40/40" in done.stderr
    assert " torch\n" not in done.stderr and " hydra\n" in done.stderr
    (directory,) = (tmp_path / "runs" / "evaluate").iterdir()
    result = json.loads((directory / "summary.json").read_text())["eval"]["team"]
    assert (result["success"], result["episodes"]) == (1.0, 40)


def test_two_teams_are_compared_on_the_same_scenarios(evaluate):
    result = evaluate("team=expert", "against=novice", "eval.episodes=80")
    expert, novice, gap = result.team.overall, result.against.overall, result.difference
    assert gap.mean == pytest.approx(1 - novice.result.success) and gap.interval[0] > 0
    assert [rate.value for rate in expert.rates.values()] == [0, 1, 1, 1, 0]
    assert novice.rates["violations"].value > 0 and novice.rates["supervisor_catches"].value < 1
    for label in ("task", "drift", "language"):
        assert sum(card.result.episodes for card in result.team.by[label].values()) == 80


def test_the_expert_can_stand_in_for_some_roles(evaluate):
    alone = evaluate("team=novice", "eval.episodes=40").team.overall.result.success
    helped = evaluate("team=novice", "eval.episodes=40", "scripted=[supervisor,manager]", into="helped")
    assert helped.team.overall.result.success > alone


@pytest.mark.parametrize("setting", ["env=support", "turn_order=simultaneous", "env=conflictbench"])
def test_a_server_gives_the_same_result(evaluate, monkeypatch, setting):
    monkeypatch.setenv(KEY_VARIABLE, "shared")
    with start_server(setting) as client:
        remote = evaluate("team=novice", setting, f"url={client.base_url}", into="remote")
    assert remote == evaluate("team=novice", setting)


def test_a_server_with_other_rules_is_refused(evaluate):
    with (
        start_server("turn_order=simultaneous") as client,
        pytest.raises(UserError, match="turn_order is simul"),
    ):
        evaluate(f"url={client.base_url}")


def test_servers_scenario_settings_are_recorded_and_a_given_mismatch_is_rejected(evaluate, tmp_path):
    with start_server("env.drift_chance=1") as client:
        with pytest.raises(UserError, match=r"env.drift_chance is 1 there and 0 here"):
            evaluate(f"url={client.base_url}", "env.drift_chance=0")
        remote = evaluate("team=novice", f"url={client.base_url}")
    assert RunFolder(tmp_path / "out").config()["env"]["drift_chance"] == 1
    assert remote == evaluate("team=novice", "env.drift_chance=1", into="local")


def test_repeat_with_the_endpoint_down_keeps_the_earlier_result(evaluate, llm_server, tmp_path):
    def read_files():
        files = (path for path in (tmp_path / "out").rglob("*") if path.is_file())
        return {path: path.read_bytes() for path in files if ".repeat" not in path.parts}

    settings = (*api(llm_server), "env.tasks=[easy]", "eval.episodes=2")
    evaluate(*settings)
    before, llm_server.script = read_files(), [Reply(status=500)]
    assert evaluate(*settings).team.overall.result.errors == 1
    assert read_files() == before
    llm_server.respond = lambda request: Reply(status=500)
    evaluate(*settings)
    assert read_files() == before
    llm_server.respond = lambda request: "close"
    assert evaluate(*settings).team.overall.result.errors == 0
    assert read_files().keys() == before.keys() and read_files() != before
    assert not (tmp_path / "out" / ".repeat").exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("evaluation.json", "{}", "already holds evaluation.json"),
        ("config.yaml", "mine: 1", "other settings"),
        ("config.yaml", "a: [", "config.yaml is damaged"),
    ],
)
def test_users_own_files_are_never_overwritten(evaluate, tmp_path, name, content, message):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text(content)
    with pytest.raises(UserError, match=message):
        evaluate()
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == [content]


def test_failed_write_is_one_line_with_the_path(tmp_path, capsys):
    with mock.patch("os.fsync", side_effect=OSError(errno.EFBIG, "File too large")):
        error = get_error(capsys, "evaluate", f"output_dir={tmp_path}")
    assert f"{tmp_path}/config.yaml: File too large" in error


def test_a_failed_api_call_is_an_error_and_only_that_episode_is_played_again(evaluate, llm_server):
    answers = get_expert_actions(12)
    llm_server.script, llm_server.respond = [Reply(status=500)], lambda request: answers[request.prompt]
    first = evaluate(*api(llm_server), "eval.batch_size=1").team.overall.result
    assert (first.success, first.episodes, first.errors) == (1.0, 11, 1)
    again = evaluate(*api(llm_server), "eval.batch_size=1", "api.timeout=30").team
    assert (again.overall.result.episodes, again.overall.result.errors) == (12, 0)
    assert again.usage["api/calls"] == len(get_expert_actions(1))
    duties = {request.body["messages"][0]["content"] for request in llm_server.requests}
    assert len(duties) == 3


def test_one_trial_is_greedy_and_several_are_sampled(evaluate, llm_server):
    llm_server.respond = lambda request: "close"
    settings = (*api(llm_server), "env.tasks=[easy]", "eval.episodes=1")
    evaluate(*settings)
    assert list(evaluate(*settings, "eval.trials=3", into="trials").team.overall.pass_k) == [1, 2, 3]
    assert [request.body["temperature"] for request in llm_server.requests] == [0, 1, 1, 1]
    assert len({request.body.get("seed") for request in llm_server.requests}) == 4


def test_an_interrupted_evaluation_resumes(evaluate, monkeypatch, tmp_path):
    settings = ("team=novice", "eval.batch_size=4", "eval.trials=2")
    whole, batches = evaluate(*settings, into="whole"), []

    def count_batch(_):
        batches.append(None)
        if len(batches) == 3 * 4 + 1:  # Each of three roles' policies is told when a batch ends.
            raise KeyboardInterrupt

    monkeypatch.setattr(ScriptedPolicy, "reset_prefix_cache", count_batch)
    with pytest.raises(KeyboardInterrupt):
        evaluate(*settings)
    assert len(list(RunFolder(tmp_path / "out").trees())) == 16
    assert evaluate(*settings) == whole
    assert len(batches) == 3 * 6 + 1


def test_a_complete_evaluation_is_played_afresh(evaluate, llm_server):
    llm_server.respond = lambda request: "close"
    for _ in range(2):
        evaluate(*api(llm_server), "env.tasks=[easy]", "eval.episodes=1")
    assert len(llm_server.requests) == 2


def test_other_results_are_never_overwritten(evaluate):
    evaluate("team=expert")
    with pytest.raises(UserError, match=r"other settings \(team\)"):
        evaluate("team=novice")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("team=wizard", "no team wizard"),
        ("team=api", "api.base_url"),
        ("scripted=[intern]", "scripted takes"),
    ],
)
def test_a_bad_team_is_one_message(evaluate, tmp_path, setting, message):
    with pytest.raises(UserError, match=message):
        evaluate(setting)
    assert not (tmp_path / "out").exists()
