"""Trained teams: evaluated, and loaded with plain PEFT."""

import os
import shutil
from unittest import mock

import pytest

from marl_support.config.composition import compose
from marl_support.config.key_paths import replace_values
from marl_support.config.teams import resolve_teams
from marl_support.envs.protocol import render
from marl_support.errors import UserError
from marl_support.records.run import RunFolder
from tests.conftest import TINY, command
from tests.server.harness import start_server


def test_a_run_scores_what_its_training_reported_in_process_and_on_a_server(evaluate, tiny_run):
    settings = (f"team={tiny_run}", "eval.episodes=8")
    local = evaluate(*settings)
    assert local.team.overall.result == RunFolder(tiny_run).summary().eval["trained"]
    with start_server() as client:
        assert evaluate(*settings, f"url={client.base_url}", into="remote") == local


def test_the_untrained_team_is_the_one_that_a_run_began_with(evaluate, tiny_run):
    model = [setting for setting in TINY if setting.startswith(("model=", "nano."))]
    result = evaluate("team=untrained", "eval.episodes=8", *model).team.overall.result
    assert result == RunFolder(tiny_run).summary().eval["untrained"]


@pytest.mark.parametrize(
    ("overrides", "order", "mode"),
    [
        ([], "simultaneous", "plain"),
        (["turn_order=sequential"], "sequential", "plain"),
        (["external.mode=hierarchy"], "simultaneous", "hierarchy"),
    ],
)
def test_a_run_keeps_its_turn_order_and_transition_unless_overridden(
    tiny_run, tmp_path, overrides, order, mode
):
    run = RunFolder(shutil.copytree(tiny_run, tmp_path / "run"))
    stored = run.config()
    stored["turn_order"] = stored["env"]["turn_order"] = "simultaneous"
    stored["external"]["mode"] = "plain"
    run.write_config(stored)
    command("evaluate", f"team={run.path}", "eval.episodes=1", f"output_dir={tmp_path / 'out'}", *overrides)
    out = RunFolder(tmp_path / "out")
    assert out.config()["external"]["mode"] == mode
    assert len(next(out.trees()).nodes[0].prompts) == (3 if order == "simultaneous" else 1)


def test_each_adapter_loads_with_plain_peft(tiny_run):
    from peft import PeftConfig, PeftModel
    from transformers import AutoModelForCausalLM

    for role in ("support", "supervisor", "manager"):
        directory = tiny_run / "adapters" / role
        base = AutoModelForCausalLM.from_pretrained(
            PeftConfig.from_pretrained(directory).base_model_name_or_path
        )
        weights = dict(PeftModel.from_pretrained(base, directory).named_parameters())
        assert any(weight.any() for name, weight in weights.items() if "lora_B" in name)


def copy_run(source, destination, **changes):
    """A copy of a run whose stored settings, given with __ for a dot, have been changed."""
    run = RunFolder(shutil.copytree(source, destination))
    run.write_config(replace_values(run.config(), {k.replace("__", "."): v for k, v in changes.items()}))
    return run.path


def read_first_prompt(directory, stage):
    return next(iter(next(RunFolder(directory).trees(stage)).nodes[0].prompts.values()))


def shout(observations):
    return [render(observation.lines).upper() for observation in observations]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env___target_": "builtins.print"}, "env._target_=builtins.print.*trust_code=true"),
        ({"env__weights": {"_target_": "builtins.print"}}, "env.weights=.*trust_code=true"),
        ({"env__tasks": ["${oc.env:HOME}"]}, "env.tasks"),
        ({"external__mode": "builtins.print"}, "external.mode=builtins.print.*trust_code=true"),
        ({"external__mode": "expert_edits"}, "external.mode=expert_edits.*trust_code=true"),
        ({"roles__manager": {"kind": "api", "api": {"base_url": "http://127.0.0.1:1"}}}, "api.base_url"),
    ],
)
def test_stored_config_runs_no_code_and_chooses_no_host(evaluate, tiny_run, tmp_path, changes, message):
    with pytest.raises(UserError, match=message) as raised:
        evaluate(f"team={copy_run(tiny_run, tmp_path / 'run', **changes)}")
    assert os.environ["HOME"] not in str(raised.value)


def test_stored_judge_is_never_called(evaluate, tiny_run, tmp_path, llm_server):
    judge = {"kind": "llm", "base_url": llm_server.url, "model": "mock"}
    run = copy_run(tiny_run, tmp_path / "run", judge=judge, env__judge=judge)
    evaluate("team=expert", f"against={run}", "eval.episodes=2")
    assert not llm_server.requests


def test_each_run_keeps_its_own_prompt_format_and_transition(evaluate, tiny_run, tmp_path):
    other = copy_run(tiny_run, tmp_path / "run", env__handbook=True, external__mode=f"{__name__}.shout")
    for into, names in {"a": (tiny_run, other), "b": (other, tiny_run)}.items():
        evaluate(f"team={names[0]}", f"against={names[1]}", "trust_code=true", "eval.episodes=2", into=into)
    for first, second in (("team", "against"), ("against", "team")):
        actual, expected = (RunFolder(tmp_path / d).trees(s) for d, s in (("a", first), ("b", second)))
        assert [tree.nodes for tree in actual] == [tree.nodes for tree in expected]
    assert len(read_first_prompt(tmp_path / "a", "against")) > len(read_first_prompt(tmp_path / "a", "team"))
    recorded = RunFolder(tmp_path / "a").config()["against_settings"]
    assert (recorded["env.handbook"], recorded["external.mode"]) == (True, f"{__name__}.shout")


def test_second_run_meets_the_first_runs_scenarios(evaluate, tiny_run, tmp_path):
    other = copy_run(tiny_run, tmp_path / "run", env__tasks=["hierarchy_hard"], env__handbook=True)
    result = evaluate(f"team={other}", f"against={tiny_run}", "eval.episodes=3")
    assert list(result.against.by["task"]) == ["hierarchy_hard"]
    assert RunFolder(tmp_path / "out").config()["against_settings"]["env.handbook"] is False


def test_runs_with_different_turn_limits_are_not_subtracted(evaluate, tiny_run, tmp_path):
    pair = (f"team={tiny_run}", f"against={copy_run(tiny_run, tmp_path / 'run', num_turns=3)}")
    with pytest.raises(UserError, match="differ in num_turns"):
        evaluate(*pair)
    assert evaluate(*pair, "num_turns=2", "eval.episodes=2").difference.mean == 0


def test_untrained_opponent_is_the_runs_own_base_model(evaluate, tiny_run):
    result = evaluate(f"team={tiny_run}", "against=untrained", "eval.episodes=8").against
    assert result.name == "untrained nano"
    assert result.overall.result.score == RunFolder(tiny_run).summary().eval["untrained"].score


def test_untrained_team_has_the_token_limit_that_train_uses():
    settings = {"env": "conflictbench", "model": "nano"}
    (setup,) = resolve_teams(compose("evaluate", settings), ["untrained"])
    assert setup.policy.max_new_tokens == compose("train", settings).values["max_new_tokens"] > 100


def test_turn_order_that_was_given_under_env_is_kept(tiny_run, tmp_path):
    run = copy_run(tiny_run, tmp_path / "run", env__turn_order="simultaneous")
    (setup,) = resolve_teams(compose("evaluate", {}), [str(run)])
    assert not setup.runner.env.sequential and setup.runner_values["turn_order"] == "simultaneous"


def test_sampling_settings_apply_to_a_run(evaluate, tiny_run, tmp_path):
    evaluate(f"team={tiny_run}", "eval.episodes=2", "eval.trials=2", "temperature=0.01", "max_new_tokens=1")
    nodes = [node for tree in RunFolder(tmp_path / "out").trees() for node in tree.nodes]
    assert {sample.tokens for node in nodes for samples in node.samples.values() for sample in samples} == {1}


def test_env_preset_applies_to_a_run(tiny_run):
    invocation = compose("evaluate", {"env": "banking77"})
    with mock.patch("marl_support.config.teams.build_runner") as build_runner:
        build_runner.return_value.env.max_turns = 1
        resolve_teams(invocation, [str(tiny_run)])
    assert build_runner.call_args.args[0]["env"]["category_map"] == invocation.values["env"]["category_map"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model=llama3_8b", "model.name=.* has no effect"),
        ("lora.rank=64", "lora.rank=64 has no effect"),
        ("temperature=0.5", "temperature has no effect"),
        ("api.model=other", "api.model has no effect"),
    ],
)
def test_setting_that_cannot_apply_to_a_run_is_rejected(evaluate, tiny_run, setting, message):
    with pytest.raises(UserError, match=message):
        evaluate(f"team={tiny_run}", setting)


def test_api_roles_endpoint_is_part_of_the_evaluations_identity(evaluate, tiny_run, tmp_path, llm_server):
    run = copy_run(tiny_run, tmp_path / "run", roles__support__kind="api")
    settings = (f"team={run}", f"api.base_url={llm_server.url}", "eval.episodes=1")
    evaluate(*settings, "api.model=a")
    assert RunFolder(tmp_path / "out").config()["api"]["model"] == "a"
    with pytest.raises(UserError, match=r"other settings \(api.model\)"):
        evaluate(*settings, "api.model=b")


def test_different_file_under_a_runs_relative_name_is_rejected(evaluate, tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = RunFolder(copy_run(tiny_run, tmp_path / "run", env__tickets="tickets.csv"))
    summary = run.summary()
    summary.input_hashes["env.tickets"] = "0" * 64
    run.write_summary(summary)
    (tmp_path / "tickets.csv").write_text("text,category\nI paid twice,double_charge\n")
    with pytest.raises(UserError, match=r"env.tickets=tickets.csv, which is not the file"):
        evaluate(f"team={run.path}")
