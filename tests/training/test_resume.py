"""What a run leaves on disk when it fails, and what a resume may change."""

import json
import random
import sys

import numpy as np
import pytest
import torch

from marl_support import evaluate_team
from marl_support.algorithms.magrpo import MAGRPO
from marl_support.envs.custom import CustomEnv
from marl_support.errors import UserError
from marl_support.records.run import ModelRecord, RunFolder, SettingChange
from marl_support.training import checkpoint
from marl_support.training.output_directory import list_setting_changes, may_change_on_resume
from tests.training import game
from tests.training.game import get_training_error, read_adapters, train_pair


def raise_error():
    raise KeyError("price")


def raise_interrupt():
    raise KeyboardInterrupt


@pytest.fixture
def fail_from(monkeypatch):
    """Returns a function that makes the reward call `action` from some step on. None stops that."""
    plan, current = {}, {"step": 0}
    monkeypatch.setattr(CustomEnv, "set_training_step", lambda _, step: current.update(step=step))

    def check_plan():
        if plan and plan["step"] is not None and current["step"] >= plan["step"]:
            plan["action"]()

    monkeypatch.setattr(sys.modules[__name__], "check_failure_plan", check_plan)
    return lambda step, action=raise_error: plan.update(step=step, action=action)


def check_failure_plan():
    """`fail_from` replaces this."""


def score_or_fail(first, second):
    check_failure_plan()
    noise = random.random() + np.random.rand() + torch.rand(()).item()
    return [len(first[0] + second[0]) + noise]


@pytest.mark.parametrize(
    ("step", "action", "exception", "message", "optimizer"),
    [
        (1, raise_error, UserError, "KeyError('price')", "adamw"),
        (2, sys.exit, UserError, "sys.exit", "muon"),
        (2, raise_interrupt, KeyboardInterrupt, "KeyboardInterrupt", "adamw"),
    ],
)
def test_failed_run_keeps_what_it_learned_and_resumes_exactly(
    step, action, exception, message, optimizer, fail_from, tmp_path
):
    expected = train_pair(tmp_path / "expected", score_or_fail, optimizer=optimizer)
    run = RunFolder(tmp_path / "run")
    fail_from(step, action)
    with pytest.raises(exception):
        train_pair(run.path, score_or_fail, optimizer=optimizer)
    summary = run.summary()
    assert (summary.status, summary.steps) == ("failed", step) and message in summary.error
    assert checkpoint.read_progress(run).summary.steps == step
    assert any(weight.any() for name, weight in game.read_weights(run, "first").items() if "lora_B" in name)

    fail_from(None)
    env = {"dataset": game.ROWS, "eval_dataset": game.ROWS, "validation_dataset": game.ROWS}
    assert evaluate_team(run.path, env=env | {"reward": score_or_fail}, output_dir=tmp_path / "evaluation")
    train_pair(run.path, score_or_fail, resume=True)
    assert read_adapters(run.adapters) == read_adapters(expected.adapters)
    assert (run.summary().eval, run.summary().error) == (expected.summary().eval, None)
    assert game.list_rows(run, "eval") == game.list_rows(expected, "eval")


class FailingAfterUpdate(MAGRPO):
    def update_state(self, learning_rate_factor):
        if learning_rate_factor < 1:
            raise_error()


def test_failure_inside_an_update_keeps_the_earlier_checkpoint(tmp_path):
    get_training_error(tmp_path, algorithm=FailingAfterUpdate, checkpoint_every=1, decay_share=1.0)
    run = RunFolder(tmp_path)
    progress = checkpoint.read_progress(run)
    assert (progress.summary.steps, progress.summary.status, progress.trees) == (1, "running", 2)
    assert run.summary().status == "failed" and len(read_adapters(run.adapters)) == 2


def test_trained_result_is_kept_until_a_new_one_exists(fail_from, tmp_path):
    run = train_pair(tmp_path, score_or_fail)
    before, trees = run.summary(), list(run.trees("trained"))
    fail_from(0)
    get_training_error(run.path, score_or_fail, resume=True, steps=3)
    assert (run.summary().eval, run.summary().gain) == (before.eval, before.gain) and before.gain
    assert list(run.trees("trained")) == trees
    fail_from(None)
    train_pair(run.path, score_or_fail, resume=True, steps=3, learning_rate=1e-5)
    assert {tree.step for tree in run.trees("trained")} == {3}
    assert run.summary().setting_changes == [
        SettingChange("steps", 2, 2, 3),
        SettingChange("learning_rate", 2, 0.02, 1e-5),
    ]


def write_rows(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return str(path)


def test_changed_input_file_is_named_on_resume(tmp_path, monkeypatch):
    monkeypatch.setattr(CustomEnv, "stored_inputs", ("env.dataset",))
    env = {"dataset": write_rows(tmp_path / "rows.jsonl", game.ROWS)}
    run = train_pair(tmp_path / "run", env=env, steps=1)
    copy = run.get_input_directory("env.dataset") / "rows.jsonl"
    assert copy.read_bytes() == (tmp_path / "rows.jsonl").read_bytes()
    assert "env.dataset" in run.summary().input_hashes
    write_rows(tmp_path / "rows.jsonl", game.ROWS[1:])
    assert "env.dataset has changed" in get_training_error(run.path, env=env, resume=True)


def test_new_key_counts_as_a_changed_setting():
    stored = {"env": {"map": None, "timeout": 1}, "roles": {}, "judge": {"timeout": 1}}
    given = {
        "env": {"map": {"a": "b"}, "timeout": 2, "new": False},
        "roles": {"first": {"kind": "trained", "temperature": 0.5}},
        "judge": {"timeout": 2},
        "select_step": "last",
    }
    names = [change.name for change in list_setting_changes(stored, given, 0)]
    assert names == ["env.map", "env.timeout", "env.new", "roles.first.temperature", "judge.timeout"]
    assert list(filter(may_change_on_resume, names)) == ["judge.timeout"]


@pytest.mark.parametrize("warm_start_steps", [0, 2])
def test_earlier_stages_are_evaluated_again_in_a_changed_environment(warm_start_steps, tmp_path, monkeypatch):
    messages = [{"role": "user", "content": "Word"}, {"role": "assistant", "content": "a"}]
    dataset = [{"role": "first", "messages": messages}] if warm_start_steps else None
    settings = {
        "warm_start": {"steps": warm_start_steps, "dataset": dataset, "learning_rate": 0.1},
        "kl_coef": 0,
    }
    run = train_pair(tmp_path, **settings)
    before, stages = run.summary(), run.summary().eval.keys() - {"trained"}
    trees = {stage: list(run.trees(stage)) for stage in stages}
    monkeypatch.setattr(CustomEnv, "get_fingerprint_data", lambda _: "changed")
    after = train_pair(tmp_path, **settings, resume=True, steps=3).summary()
    assert {result.env_fingerprint for result in after.eval.values()} == {after.env_fingerprint}
    assert after.env_fingerprint != before.env_fingerprint
    assert {stage: list(run.trees(stage)) for stage in stages} == trees


def test_too_long_row_is_named_before_training(tmp_path):
    dataset = write_rows(tmp_path / "rows.jsonl", [*game.ROWS, {"prompt": "word " * 9000}])
    error = get_training_error(tmp_path / "run", env={"dataset": dataset})
    assert "rows.jsonl, line 7 is too long" in error and not (tmp_path / "run" / "config.yaml").exists()


def test_resumed_run_keeps_the_dtype_that_auto_chose(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("marl_support.engine.loading.resolve_dtype", lambda *_: torch.bfloat16)
        run = train_pair(tmp_path, steps=1)
    train_pair(tmp_path, resume=True)
    assert run.summary().models == {str(game.BASE_MODEL): ModelRecord("bfloat16")}


def test_global_generators_are_restored(tmp_path):
    def get_states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = get_states()
    train_pair(tmp_path, score_or_fail, steps=1)
    assert get_states() == before


def test_unwritable_output_directory_is_one_line(tmp_path):
    (tmp_path / "file").touch()
    error = get_training_error(tmp_path / "file" / "run")
    assert str(tmp_path / "file") in error and "\n" not in error
