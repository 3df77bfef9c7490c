"""A run stored in a released format opens whole in this release."""

import json
import shutil

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from marl_support.analysis.report import write_report
from marl_support.errors import UserError
from marl_support.records.run import FORMAT_VERSION, RunFolder
from marl_support.training import checkpoint
from marl_support.training.run import TrainingRun
from tests.conftest import command, get_error
from tests.training import game


def copy_fixture(name, tmp_path):
    """Every fixture has the same base model, which only `format_1` stores."""
    run = RunFolder(shutil.copytree(game.FIXTURES / name, tmp_path / "run"))
    shutil.copytree(game.BASE_MODEL, run.base, dirs_exist_ok=True)
    return run


def get_resume_overrides(run, steps):
    return ["resume=true", f"steps={steps}", f"output_dir={run.path}"]


@pytest.mark.parametrize("name", ["format_1", "format_2"])
def test_records_are_read_and_the_team_is_evaluated(name, tmp_path):
    run = copy_fixture(name, tmp_path)
    assert run.summary().steps == checkpoint.read_progress(run).summary.steps == len(game.list_rows(run)) == 1
    assert {tree.stage for tree in run.trees()} >= {"train", "trained", "untrained", "warm_start"}
    assert write_report(run.path).exists()
    command("evaluate", f"team={run.path}", "eval.episodes=2", f"output_dir={tmp_path / 'evaluation'}")
    assert RunFolder(tmp_path / "evaluation").summary().eval["team"].episodes == 2


@pytest.mark.parametrize("name", ["format_1", "format_1_maac", "format_2"])
def test_training_resumes_with_the_stored_settings(name, tmp_path):
    run = copy_fixture(name, tmp_path)
    steps, scale = run.summary().steps + 1, run.config().get("advantage_scale", "std")
    command("train", *get_resume_overrides(run, steps))
    summary = run.summary()
    assert [row["step"] for row in game.list_rows(run)] == list(range(1, steps + 1))
    assert (summary.format_version, run.config()["advantage_scale"]) == (FORMAT_VERSION, scale)
    assert [change.name for change in summary.setting_changes] == ["steps"]
    assert {result.env_fingerprint for result in summary.eval.values()} == {summary.env_fingerprint}
    assert summary.gain.episodes == 2


@pytest.mark.parametrize("name", ["format_1", "format_1_maac"])
def test_format_1_tensors_are_restored_to_the_parameters_of_their_index(name, tmp_path, monkeypatch):
    run, learners = copy_fixture(name, tmp_path), []
    stored = {key: tensor.clone() for key, tensor in load_file(checkpoint.get_checkpoint_path(run)).items()}
    adapters = {path.name: game.read_weights(run, path.name) for path in run.adapters.iterdir()}

    def record_learners(training):
        learners.extend(training.actors.learners.values())
        learners.extend(critic.learner for critic in getattr(training.algorithm, "critics", ()))

    monkeypatch.setattr(TrainingRun, "run_phases", record_learners)
    command("train", *get_resume_overrides(run, 5))

    restored = {}
    for learner in learners:
        weights = learner.parameters + (
            learner.backbone.parameters(learner.reference) if learner.reference else []
        )
        restored |= {f"{learner.adapter}:weight/{index}": weight for index, weight in enumerate(weights)}
        for index, moments in learner.optimizer.state_dict()["state"].items():
            if moments["step"]:
                restored |= {f"{learner.adapter}:{kind}/{index}": value for kind, value in moments.items()}
        # PEFT's files name each weight, so they check the order independently.
        for key, expected in adapters.get(learner.adapter, {}).items():
            assert torch.equal(learner.named_parameters[key.removeprefix("base_model.model.")], expected)
    torch.testing.assert_close(restored, stored, atol=0, rtol=0)
    assert name == "format_1" or stored["critic_team:exp_avg/15"].any()


@pytest.mark.parametrize("name", ["format_1", "format_2"])
@pytest.mark.parametrize("message", ["lacks entry", "has the unexpected entry", "has the shape"])
def test_missing_or_unmatched_tensor_is_an_error(name, message, tmp_path, capsys):
    run = copy_fixture(name, tmp_path)
    path = checkpoint.get_checkpoint_path(run)
    with safe_open(path, "pt") as file:
        metadata, tensors = file.metadata(), {key: tensor.clone() for key, tensor in load_file(path).items()}
    key = min(key for key in tensors if "weight/" in key)
    if message == "lacks entry":
        del tensors[key]
    else:
        tensors[key if "shape" in message else f"{key}99"] = torch.zeros(1)
    save_file(tensors, path, metadata)
    assert message in get_error(capsys, "train", *get_resume_overrides(run, 2))
    assert run.summary().status == "finished"


def test_partial_metrics_row_is_skipped_and_a_newer_format_is_named(tmp_path):
    run = copy_fixture("format_1", tmp_path)
    with run.metrics_file.open("a") as file:
        file.write('{"phase": "tra')
    assert len(run.metrics()) == 2
    run.summary_file.write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(UserError, match="Upgrade marl-support"):
        run.summary()
