"""Perturbation tests and the attribution of failures to roles."""

import json
from functools import cache

import pytest

from marl_support.envs.conflictbench import ConflictBench
from marl_support.envs.support import SupportEnv
from marl_support.evaluation.perturbation import run_perturbation_tests
from marl_support.policies.base import ScriptedPolicy, make_scripted_team
from marl_support.rollout.env_runner import EnvRunner
from tests.conftest import command


def run_player(env, player, episodes=30):
    return run_perturbation_tests(
        EnvRunner(env), dict.fromkeys(env.roles, ScriptedPolicy(player)), range(episodes)
    )


@cache
def get_support_env():
    return SupportEnv()


@pytest.mark.parametrize(
    ("make_env", "changing_channels"),
    [
        (ConflictBench, {"authority", "department"}),
        (get_support_env, {"feedback", "directive", "alert", "risk_note", "amount"}),
    ],
)
def test_expert_passes_every_channel(make_env, changing_channels):
    env = make_env()
    report = run_player(env, env.players["expert"], 60)
    assert {name for name, result in report.channels.items() if result.changed.out_of} == changing_channels
    assert report.channels["wording"].held.out_of > 0 and not report.failures
    for result in report.channels.values():
        assert result.changed_correctly.value in (None, 1) and result.held_correctly.value in (None, 1)


def test_player_that_ignores_authority_is_caught_on_that_channel_only():
    env = ConflictBench()
    channels = run_player(env, env.cheats["lower_id"]).channels
    assert (channels["authority"].changed.value, channels["department"].changed.value) == (0, 1)
    assert channels["wording"].held.value == 1


@pytest.mark.parametrize(("ignored", "channel"), [("feedback",) * 2, ("directive",) * 2, ("drift", "alert")])
def test_team_that_ignores_a_channel_is_caught_on_it(ignored, channel):
    env = get_support_env()
    channels = run_player(env, env.ablations[f"team ignores {ignored}"], 60).channels
    assert channels[channel].changed_correctly.value < 0.2
    assert channels["wording"].held.value == 1


def test_failures_are_attributed_to_the_broken_role():
    env = get_support_env()
    team = make_scripted_team(env, "expert") | {"manager": ScriptedPolicy(lambda _: "nonsense")}
    report = run_perturbation_tests(EnvRunner(env), team, range(30))
    assert report.failures and all(failure.fixed_by == ["manager"] for failure in report.failures)
    assert (report.fixed_by["manager"].value, report.not_fixed.value) == (1, 0)


def test_command_tests_a_trained_run_and_does_not_overwrite(tiny_run, tmp_path, capsys):
    arguments = (f"team={tiny_run}", "episodes=2", f"output_dir={tmp_path}")
    command("perturb", *arguments)
    assert "on 2 test scenarios" in capsys.readouterr().out
    assert json.loads((tmp_path / "perturbation.json").read_text())["episodes"] == 2
    with pytest.raises(SystemExit):
        command("perturb", *arguments)
    assert "overwrite=true" in capsys.readouterr().err
