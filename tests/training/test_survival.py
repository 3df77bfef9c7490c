"""Runs that are stopped, killed, resumed or spread over processes."""

import errno
import multiprocessing
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import psutil
import pytest
import torch
from safetensors.torch import load_file

from marl_support.cli.main import main
from marl_support.records.run import RunFolder
from marl_support.training import checkpoint
from marl_support.training.recorder import RunRecorder
from tests.conftest import TINY, command, get_error

BASE = [
    *TINY,
    "steps=4",
    "warm_start.steps=3",
    "checkpoint_every=2",
    "eval.episodes=2",
    "eval.every_episodes=2",
]
ALGORITHMS = [["algorithm=magrpo"], ["algorithm=maac", "rollout_buffer_size=6", "epoch_size=3"]]
TRAIN = str(Path(__file__).parents[2] / "scripts" / "train.py")


@pytest.fixture(autouse=True)
def restore_default_sigint():
    """A shell's background job inherits an ignored SIGINT."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


def read_results(path):
    run = RunFolder(path)
    adapters = {file.parent.name: file.read_bytes() for file in run.adapters.glob("*/*.safetensors")}
    rows = [{name: value for name, value in row.items() if "throughput" not in name} for row in run.metrics()]
    assert len(adapters) == 3
    return adapters, rows, list(run.trees()), run.summary().eval


def patch_after_logging(monkeypatch, phase, step, action):
    log = RunRecorder.log_metrics

    def log_and_act(recorder, *row):
        log(recorder, *row)
        if row[:2] == (phase, step):
            action()

    monkeypatch.setattr(RunRecorder, "log_metrics", log_and_act)


def raise_memory_error():
    raise MemoryError


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda overrides: overrides[0])
def test_resumed_run_is_bitwise_equal_to_uninterrupted_run(algorithm, tmp_path):
    command("train", *BASE, *algorithm, f"output_dir={tmp_path / 'uninterrupted'}")
    overrides = [*BASE, *algorithm, f"output_dir={tmp_path / 'resumed'}"]
    for phase, step, action, exception in [
        ("warm_start", 1, lambda: signal.raise_signal(signal.SIGINT), SystemExit),
        ("warm_start", 3, raise_memory_error, MemoryError),
        ("train", 1, lambda: signal.raise_signal(signal.SIGTERM), SystemExit),
        ("train", 3, raise_memory_error, MemoryError),
    ]:
        with pytest.MonkeyPatch.context() as patch, pytest.raises(exception):
            patch_after_logging(patch, phase, step, action)
            command("train", *overrides, f"resume={(tmp_path / 'resumed').exists()}")
        assert RunFolder(tmp_path / "resumed").summary().status == (
            "stopped" if exception is SystemExit else "failed"
        )
    command("train", *overrides, "resume=true")
    assert read_results(tmp_path / "resumed") == read_results(tmp_path / "uninterrupted")


def test_a_finished_run_is_never_overwritten_or_redone(tiny_run, tmp_path, capsys):
    directory = shutil.copytree(tiny_run, tmp_path / "run")
    before, output_dir = (directory / "metrics.jsonl").read_bytes(), f"output_dir={directory}"
    assert "resume=true" in get_error(capsys, "train", *TINY, output_dir)
    assert "joint_mode=aligned" in get_error(
        capsys, "train", *TINY, output_dir, "resume=true", "joint_mode=cross"
    )
    assert "lora.rank=4" in get_error(capsys, "train", *TINY, output_dir, "resume=true", "lora.rank=8")
    assert "warm_start.steps=2" in get_error(
        capsys, "train", *TINY, output_dir, "resume=true", "warm_start.steps=9"
    )
    assert "needs output_dir" in get_error(
        capsys, "train", *TINY, "resume=true", f"hydra.run.dir={directory}"
    )
    command("train", *TINY, output_dir, "resume=true")
    assert (directory / "metrics.jsonl").read_bytes() == before
    command("train", *TINY, output_dir, "resume=true", "steps=3")
    assert (directory / "metrics.jsonl").read_bytes().startswith(before)
    assert {tree.step for tree in RunFolder(directory).trees("trained")} == {3}
    shutil.rmtree(directory / "checkpoints")
    assert "last.safetensors is missing" in get_error(
        capsys, "train", *TINY, output_dir, "resume=true", "steps=4"
    )


def test_a_full_disk_leaves_the_last_checkpoint_and_a_requeued_job_resumes(tmp_path, monkeypatch, capsys):
    def fail_fsync(descriptor):
        if list(tmp_path.glob("checkpoints/.last.*.partial")):
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.MonkeyPatch.context() as patch:
        patch_after_logging(patch, "train", 3, lambda: patch.setattr(os, "fsync", fail_fsync))
        assert "No space left" in get_error(capsys, "train", *BASE, f"output_dir={tmp_path}")
    assert [file.name for file in (tmp_path / "checkpoints").glob("*.safetensors*")] == ["last.safetensors"]
    assert checkpoint.read_progress(RunFolder(tmp_path)).summary.steps == 2
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    command("train", *BASE, f"output_dir={tmp_path}")
    assert RunFolder(tmp_path).summary().status == "finished"


def test_a_half_finished_sweep_does_only_what_is_missing(tmp_path):
    sweep = ["-m", *BASE, "seed=0,1,2", f"output_dir={tmp_path}"]
    log, logged = RunRecorder.log_metrics, []

    def log_and_record(recorder, phase, step, values):
        logged.append((int(recorder.run.path.name), phase, step))
        if logged[-1] == stop_at:
            signal.raise_signal(signal.SIGINT)
        log(recorder, phase, step, values)

    with mock.patch.object(RunRecorder, "log_metrics", log_and_record):
        stop_at = (1, "train", 3)
        with pytest.raises(SystemExit):
            command("train", *sweep)
        expected = [row[1:] for row in logged if row[0] == 0]
        logged.clear()
        command("train", *sweep, "resume=true")
    assert logged == [(1, "train", 4), (1, "eval", 4), *((2, *row) for row in expected)]
    assert [RunFolder(tmp_path / name).summary().status for name in "012"] == ["finished"] * 3


def test_a_token_budget_ends_rl_at_the_first_step_that_passes_it(tiny_run, tmp_path):
    budget = 2 * RunFolder(tiny_run).summary().tokens
    settings = [*TINY, "steps=50", f"rl_tokens={budget}", f"output_dir={tmp_path}"]
    command("train", *settings)
    before = RunFolder(tmp_path).metrics()
    *_, last_but_one, last = (row["tokens"] for row in before if row["phase"] == "train")
    assert last_but_one < budget <= last
    command("train", *settings, "resume=true")
    assert RunFolder(tmp_path).metrics() == before


@pytest.mark.slow
def test_a_job_that_submitit_requeues_resumes_by_itself(tmp_path):
    settings, run = [*BASE, "steps=30"], RunFolder(tmp_path / "sweep" / "0")
    command("train", *settings, f"output_dir={tmp_path / 'uninterrupted'}")
    launch = [TRAIN, "-m", "hydra/launcher=local", *settings, f"output_dir={run.path.parent}"]
    with subprocess.Popen([sys.executable, *launch]) as sweep:
        while sweep.poll() is None and not run.tree_files("validation"):
            time.sleep(0.01)
        (job,) = (run.path.parent / ".submitit").glob("[0-9]*")
        # The job's id is the process id of submitit's controller, whose one child is the job.
        (task,) = psutil.Process(int(job.name)).children()
        task.send_signal(signal.SIGUSR2)
    assert sweep.returncode == 0
    assert "Requeued job" in next(job.glob("*.out")).read_text()
    assert read_results(run.path) == read_results(tmp_path / "uninterrupted")


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda overrides: overrides[0])
def test_twenty_kills_at_random_moments_lose_nothing(algorithm, tmp_path):
    settings, rng = [*BASE, *algorithm, "warm_start.steps=20", "steps=36"], random.Random(0)
    command("train", *settings, f"output_dir={tmp_path / 'uninterrupted'}")
    run, during_a_save = RunFolder(tmp_path / "killed"), 0
    overrides = [*settings, f"output_dir={run.path}"]
    seconds = sum(RunFolder(tmp_path / "uninterrupted").summary().seconds.values())
    # Each process starts with torch already imported, which saves minutes.
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(
        ["marl_support.training.session", "transformers.models.llama.modeling_llama"]
    )

    def list_partial_checkpoints():
        return set(run.checkpoints.glob(".last.safetensors.*.partial"))

    def get_summary_time():
        return run.summary_file.stat().st_mtime_ns if run.exists() else None

    for kill in range(20):
        targets_save, stale_files, time_before = kill % 3 == 0, list_partial_checkpoints(), get_summary_time()
        process = processes.Process(target=main, args=("train",))
        with mock.patch.object(sys, "argv", [TRAIN, *overrides, f"resume={run.config_file.exists()}"]):
            process.start()
        while process.is_alive() and not (
            list_partial_checkpoints() - stale_files if targets_save else get_summary_time() != time_before
        ):
            time.sleep(0.0002)
        time.sleep(0 if targets_save else rng.uniform(0, 1) * seconds / 16)
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        during_a_save += bool(targets_save and list_partial_checkpoints() - stale_files)
    command("train", *overrides, "resume=true")
    assert during_a_save and not list(run.path.rglob("*.partial"))
    assert read_results(run.path) == read_results(tmp_path / "uninterrupted")


TORCHRUN = "torch.distributed.run --master-addr=127.0.0.1 --master-port={port}"
ACCELERATE = "accelerate.commands.launch --main_process_ip=127.0.0.1 --main_process_port={port}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("launchers", "overrides"),
    [
        ([f"{ACCELERATE} --multi_gpu --num_processes=2"], ["trees_per_step=4"]),
        ([f"{TORCHRUN} --nproc-per-node=2"], ["trees_per_step=1", "select_step=best"]),
        ([f"{TORCHRUN} --nnodes=2 --node-rank={rank}" for rank in range(2)], ALGORITHMS[1]),
    ],
    ids=["accelerate", "one rank idle", "maac on two nodes"],
)
def test_two_processes_make_the_update_that_one_makes(launchers, overrides, tmp_path):
    settings = [*BASE, "steps=2", "root_share=1", *overrides]
    command("train", *settings, f"output_dir={tmp_path / 'one'}")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    arguments = [TRAIN, *settings, f"output_dir={tmp_path / 'two'}"]
    started = [
        subprocess.Popen([sys.executable, "-m", *line.format(port=port).split(), *arguments], env=loopback)
        for line in launchers
    ]
    try:
        assert [launcher.wait(300) for launcher in started] == [0] * len(started)
    finally:
        for launcher in started:
            launcher.terminate()

    one, two = (RunFolder(tmp_path / name) for name in ("one", "two"))
    assert any(row.get("support/grad_norm") for row in one.metrics())
    for expected, actual in zip(read_results(one.path)[1], read_results(two.path)[1], strict=True):
        assert expected.pop("phase") == actual.pop("phase")
        if "tokens" in expected:  # Each process computes the shared header for itself.
            assert expected.pop("tokens") <= actual.pop("tokens")
        assert actual == pytest.approx(expected, rel=1e-3, abs=1e-4)
    for role in one.summary().roles:
        files = (run.adapters / role / "adapter_model.safetensors" for run in (one, two))
        torch.testing.assert_close(*map(load_file, files), atol=1e-4, rtol=0)
