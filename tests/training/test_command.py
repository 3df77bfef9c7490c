"""`marl-support train` as users run it."""

import json
import subprocess
import sys
from pathlib import Path

import hydra
import pytest
import torch
from peft import AutoPeftModelForCausalLM

from marl_support import conf
from marl_support.algorithms.registry import build_algorithm
from marl_support.records.run import RunFolder
from marl_support.training.time_estimate import TimeEstimate
from marl_support.training.validation import validate_settings
from tests.conftest import TINY, command, get_error
from tests.training import game
from tests.training.game import read_weights

ROLES = ["support", "supervisor", "manager"]
QUICK = [*TINY, "eval.episodes=0", "eval.every=null"]
CONF = Path(conf.__file__).parent
GROUPS = ["algorithm", "experiment", "lineup", "model", "rollout"]


def train(directory, *overrides):
    command("train", *QUICK, *overrides, f"output_dir={directory}")
    return RunFolder(directory)


def test_the_run_directory_has_its_documented_parts(tiny_run):
    summary = json.loads((tiny_run / "summary.json").read_text())
    assert summary["format_version"] == 2 and summary["seconds_per_tree"] > 0
    assert list(summary["eval"]) == ["untrained", "warm_start", "trained"]
    assert summary["eval"]["trained"]["episodes"] == summary["gain"]["episodes"] == 8
    assert summary["baselines"]["expert"]["success"] == 1
    run = RunFolder(tiny_run)
    assert [row["phase"] for row in run.metrics()] == ["warm_start"] * 2 + ["eval", "train", "train", "eval"]
    assert [tree.step for tree in run.trees("train")] == [1] * 4 + [2] * 4
    assert run.config()["joint_mode"] == "aligned" and (tiny_run / "report.html").exists()
    for role in ROLES:
        assert AutoPeftModelForCausalLM.from_pretrained(run.adapters / role).peft_config["default"].r == 4


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["jont_mode=cross"], "Did you mean joint_mode?"),
        (["warm_start.step=3"], "Did you mean warm_start.steps?"),
        (["+lora.rnk=3"], "There is no setting lora.rnk"),
        (["joint_mode=crossed"], "'aligned' or 'cross'"),
        (["algorithm=ppo"], "magrpo"),
        (["steps=-1"], "steps=-1"),
        (["num_generations=1"], "num_generations=2 or more"),
        (["algorithm=maac", "num_generations=4"], "Set num_generations=1"),
        (["algorithm=maac", "credit=role"], "Set credit=team"),
        (["branch_turns=all"], "Lower branch_turns, num_turns or num_generations"),
        (["external.mode=hierachy"], "hierarchy"),
        (["external.mode=no.such"], "cannot be imported"),
        (["env=custom"], "env.dataset"),
        (["warm_start.teacher=nobody"], "one of: expert, novice"),
        (["roles.manager.kind=frozen"], "roles.manager.adapter"),
        (["roles.manager.kind=scripted", "roles.manager.learning_rate=0.1"], "has no effect"),
        (["+roles.typo.kind=scripted"], "roles.typo is set"),
        (["lineup=shared_adapter", "roles.manager.lora_rank=2"], "lora_rank must be the same"),
        (["lineup=frozen_partners", "algorithm=iac"], "learns from one buffer"),
        (["select_step=best", "eval.every=null"], "Set eval.every"),
        (["init_from=/no/such/run"], "has no adapters"),
        (["algorithm._target_=json.dumps"], "is not a subclass"),
        (["+algorithm.beta=1"], "algorithm.beta"),
        (["resume=true"], "There is no run"),
        (["model.name=/no/such/model"], "cannot be loaded"),
    ],
)
def test_a_bad_setting_gets_a_short_error_and_leaves_nothing(overrides, message, tmp_path, capsys):
    error = get_error(capsys, "train", *overrides, f"output_dir={tmp_path / 'run'}")
    assert message in error and len(error) < 700
    assert not RunFolder(tmp_path / "run").config_file.exists()


def test_settings_are_checked_before_torch_is_imported(tmp_path):
    code = "import sys; sys.modules['torch'] = None; from marl_support.cli.main import main; main('train')"
    done = subprocess.run(
        [sys.executable, "-c", code, "branch_turns=all"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 2 and "max_leaves" in done.stderr


def raise_key_error(*completions):
    raise KeyError("price")


def return_nan(*completions):
    return [float("nan")]


def return_two_numbers(*completions):
    return [1.0, 2.0]


def return_one_prompt(prompt):
    return [prompt]


@pytest.mark.parametrize(
    ("setting", "name", "message"),
    [
        ("env.reward", "raise_key_error", "KeyError('price')"),
        ("env.reward", "return_nan", "returned [nan]"),
        ("env.reward", "return_two_numbers", "one finite number"),
        ("external.mode", "return_one_prompt", "a list of 3 prompts"),
    ],
)
def test_a_users_faulty_function_is_named_with_the_branch(setting, name, message, tmp_path, capsys):
    overrides = [*game.get_overrides(tmp_path), "num_turns=2", f"{setting}={__name__}.{name}"]
    error = get_error(capsys, "train", *overrides, f"output_dir={tmp_path / 'run'}")
    assert f"{__name__}.{name}" in error and message in error and "turn 1" in error


def test_a_dry_run_prints_the_size_and_writes_nothing(tmp_path, capsys):
    overrides = [*game.get_overrides(tmp_path), "num_turns=2", "joint_mode=cross", "dry_run=true"]
    command("train", *overrides, f"output_dir={tmp_path / 'run'}")
    printed = capsys.readouterr().out
    assert "at most 64, typically 64" in printed and "Token budget" in printed and " GB" in printed
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "preset", [f"{g}={file.stem}" for g in GROUPS for file in sorted((CONF / g).glob("*.yaml"))]
)
def test_every_preset_composes_and_passes_the_checks(preset):
    settings, runner = game.setup(preset, *["algorithm=mareinforce"] * (preset == "rollout=chain"))
    validate_settings(settings, runner, build_algorithm(settings))


def test_the_published_preset_has_none_of_our_additions():
    settings, _ = game.setup("experiment=published")
    assert (settings.turn_order, settings.branch_turns) == ("simultaneous", "all")
    assert (settings.clip_range, settings.kl_coef, settings.entropy_coef) == (None, 0, 0)
    assert (settings.depth_weighting, settings.advantage_floor) == ("uniform", 1e-6)


@pytest.mark.parametrize(
    "overrides",
    [
        ["joint_mode=cross", "credit=role"],
        ["algorithm=maac", "rollout_buffer_size=8", "critic_type=q"],
        ["algorithm=iac", "rollout_buffer_size=8", "update_epochs=2"],
        ["model.load_in_4bit=true", "activation_checkpointing=true", "nano.width=64"],
    ],
    ids=" ".join,
)
def test_variants_take_real_steps_on_the_support_environment(overrides, tmp_path):
    run = train(tmp_path, "warm_start.steps=0", *overrides)
    assert run.summary().steps == 2
    assert any(
        tensor.abs().max() > 0 for name, tensor in read_weights(run, "support").items() if "lora_B" in name
    )


def test_in_simultaneous_order_every_role_is_sampled_at_every_turn(tmp_path):
    run = train(
        tmp_path, "turn_order=simultaneous", "joint_mode=cross", "steps=1", "root_share=1", "num_turns=4"
    )
    for tree in run.trees("train"):
        assert len(tree.nodes[0].branches) == 8
        assert all(
            [role for role, samples in node.samples.items() if samples] == ROLES for node in tree.nodes
        )


def test_a_staged_lineup_trains_support_and_then_the_supervisor(tmp_path):
    run = train(tmp_path, "lineup=staged")
    first, second = (row for row in run.metrics() if row["phase"] == "train")
    assert [[role for role in ROLES if f"{role}/loss" in row] for row in (first, second)] == [
        ["support"],
        ["supervisor"],
    ]
    assert sorted(path.name for path in run.adapters.iterdir()) == ["supervisor", "support"]


def test_a_frozen_role_on_its_own_base_plays_and_does_not_change(tiny_run, tmp_path):
    earlier = RunFolder(tiny_run)
    frozen = ["kind=frozen", f"adapter={earlier.adapters / 'supervisor'}", f"model={earlier.base}"]
    run = train(tmp_path, *(f"roles.supervisor.{setting}" for setting in frozen))
    torch.testing.assert_close(
        read_weights(run, "supervisor"), read_weights(earlier, "supervisor"), atol=0, rtol=0
    )
    assert any(
        s.tokens for tree in run.trees("train") for n in tree.nodes for s in n.samples.get("supervisor", [])
    )


def test_a_sweep_gives_each_job_its_own_directory_and_wandb_run(tmp_path):
    command("train", "-m", *QUICK, "wandb.mode=offline", "steps=1", "seed=0,1", f"output_dir={tmp_path}")
    runs = [RunFolder(tmp_path / name) for name in "01"]
    assert [run.config()["seed"] for run in runs] == [0, 1]
    logs = {file.stem for run in runs for file in run.path.glob("wandb/offline-run-*/*.wandb")}
    assert logs == {f"run-{run.summary().wandb_id}" for run in runs} and len(logs) == 2


@pytest.mark.parametrize(("device", "expected"), [("cuda", 1), ("cpu", None)])
def test_slurm_job_requests_a_gpu_for_a_cuda_device(device, expected):
    with hydra.initialize_config_module("marl_support.conf", version_base="1.3"):
        config = hydra.compose(
            "train", ["hydra/launcher=slurm", f"device={device}"], return_hydra_config=True
        )
    assert config.hydra.launcher.gpus_per_node == expected


@pytest.mark.parametrize(
    ("variables", "overrides", "message"),
    [
        ({"SLURM_STEP_NUM_TASKS": "2"}, [], "srun started several tasks"),
        ({"SUBMITIT_EXECUTOR": "local"}, ["device=cuda"], "hydra/launcher=parallel"),
        ({"SUBMITIT_EXECUTOR": "local", "CUDA_VISIBLE_DEVICES": "0"}, [], "hydra/launcher=parallel"),
        ({"SUBMITIT_EXECUTOR": "slurm"}, ["backend=trl"], "a launcher other than submitit"),
    ],
)
def test_unsuitable_launcher_is_rejected(variables, overrides, message, tmp_path, monkeypatch, capsys):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert message in get_error(capsys, "train", *overrides, f"output_dir={tmp_path / 'run'}")


def test_time_estimate_prices_phases_that_have_not_begun():
    estimate = TimeEstimate({"warm_start": 600, "evaluation": 400, "rl": 100}, 4, None)
    assert estimate.format_remaining() == ""
    estimate.record_work("warm_start", 60, 60.0)
    assert estimate.get_remaining_seconds() == pytest.approx(540 + 400 * 0.36 + 100 * 1.8)
    estimate.record_work("rl", 10, 50.0)
    seconds_per_cost = (60 + 50) / (60 + 10 * 1.8)
    assert estimate.get_remaining_seconds() == pytest.approx(540 + 400 * 0.36 * seconds_per_cost + 450)
    assert estimate.format_remaining() == "whole run: about 20 min left"
