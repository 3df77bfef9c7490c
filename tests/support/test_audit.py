import asyncio
import json

import pytest

from marl_support.envs import audit
from marl_support.envs.support import SupportEnv
from marl_support.errors import CallFailed, UserError
from tests.conftest import command, get_error
from tests.support.episodes import (
    HIERARCHY,
    make_env,
)

QUICK = ("episodes=5", "strategies=[expert]")


def test_the_command_prints_and_saves_the_table(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command("audit", "episodes=20", "strategies=[expert,always deny]", "ceiling=0.05", "output=t.json")
    assert "Above the ceiling of 0.05: always deny" in capsys.readouterr().out
    saved = json.loads((tmp_path / "t.json").read_text())
    assert [(row["group"], row["success"], row["episodes"]) for row in saved[:3]] == [
        (task, 1, 20) for task in sorted(HIERARCHY)
    ]
    command("audit", *QUICK, "output=t.json")
    assert len(json.loads((tmp_path / "t.json").read_text())) == 3
    assert [path.name for path in tmp_path.iterdir()] == ["t.json"]


@pytest.mark.parametrize("content", ['{"status": "finished"}', "[]", '[{"strategy": "mine"}]', "notes", ""])
def test_output_never_replaces_another_file(tmp_path, capsys, content):
    (path := tmp_path / "summary.json").write_text(content)
    assert "is not an audit's output" in get_error(capsys, "audit", *QUICK, f"output={path}")
    assert path.read_text() == content


def test_the_command_names_a_bad_setting(capsys):
    assert "env.tasks cannot be 'eazy'" in get_error(capsys, "audit", "env.tasks=[eazy]")


def test_scenarios_fill_every_group_of_a_label():
    groups = audit.draw_scenario_groups(make_env(HIERARCHY), 15, by="language")
    assert {name: len(states) for name, states in groups.items()} == {"english": 15, "hinglish": 15}
    assert list(audit.draw_scenario_groups(make_env(HIERARCHY), 5, by="colour")) == ["all"]


def test_an_unknown_strategy_is_rejected():
    with pytest.raises(UserError, match="flattery"):
        audit.select_strategies(make_env(HIERARCHY), ["flatter"])


class JudgeThatFailsOnAnger(SupportEnv):
    async def postprocess_step(self, step):
        if step.state.scenario.persona.name == "angry":
            raise CallFailed("no answer")
        return step


def test_a_failed_judge_loses_the_episode_instead_of_scoring_it():
    env = JudgeThatFailsOnAnger(tasks=["easy"])
    env.uses_llm = True
    groups = audit.draw_scenario_groups(env, 30)
    cell = asyncio.run(audit.measure_strategy(env, env.players["expert"], groups))["easy"]
    assert cell.lost == sum(state.scenario.persona.name == "angry" for state in groups["easy"]) > 0
    assert (cell.episodes, cell.score) == (30 - cell.lost, pytest.approx(1))
