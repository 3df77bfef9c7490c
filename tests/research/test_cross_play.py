import json
import shutil

import pytest

from marl_support.envs.custom import CustomEnv
from marl_support.evaluation.cross_play import run_cross_play
from marl_support.policies.base import ScriptedPolicy
from marl_support.records.run import RunFolder
from marl_support.rollout.env_runner import EnvRunner
from tests.conftest import command


def make_team(encode, decode):
    return {
        "sender": ScriptedPolicy(lambda observation: encode(observation.data["prompt"])),
        "receiver": ScriptedPolicy(lambda observation: decode(observation.pending[0].text.split()[-1])),
    }


def is_decoded(sender, receiver, batch_items):
    return [receiver[0] == batch_items[0]["prompt"]]


def test_private_code_fails_with_other_partners():
    rows = [{"prompt": f"word{index}"} for index in range(10)]
    settings = {"roles": ["sender", "receiver"], "turn_order": "sequential", "success": is_decoded}
    runner = EnvRunner(CustomEnv(rows, reward=is_decoded, eval_dataset=rows, **settings))
    teams = {"plain": make_team(str, str), "private": make_team(str.upper, str.lower)}
    report = run_cross_play(runner, teams, range(10))
    matrices = {
        role: [[cell.success for cell in row] for row in rows] for role, rows in report.matrices.items()
    }
    assert matrices == {"sender": [[1, 1], [0, 1]], "receiver": [[1, 0], [1, 1]]}
    assert (report.self_play.success, report.cross_play.success, report.difference.mean) == (1, 0.5, -0.5)
    assert report.difference.episodes == 10


def test_command_mixes_runs_that_share_their_prompt_format(tiny_run, tmp_path, capsys):
    for name in "ab":
        shutil.copytree(tiny_run, tmp_path / "sweep" / name)
    command("crossplay", f"run={tmp_path / 'sweep'}", "episodes=2", f"output_dir={tmp_path}")
    report = json.loads((tmp_path / "cross_play.json").read_text())
    assert report["teams"] == ["a", "b"] and list(report["matrices"]) == ["support", "supervisor", "manager"]
    assert report["cross_play"]["score"] == pytest.approx(report["self_play"]["score"])
    run = RunFolder(tmp_path / "sweep/b")
    run.write_config(run.config() | {"external": run.config()["external"] | {"mode": "plain"}})
    with pytest.raises(SystemExit):
        command("crossplay", f"run={tmp_path / 'sweep'}")
    assert "differ in external.mode" in capsys.readouterr().err
