"""Time marl-support beside stock CoMLRL and TRL, and beside another checkout, each in its own process.

python benchmarks/speed.py [WORKLOAD ...] [--alone] [--baseline CHECKOUT] [--model NAME | --random-3b]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import workload
from cases import CASES, Case
from huggingface_hub import constants as hub_constants
lazy import random_models

from marl_support.engine import loading

BENCHMARKS = Path(__file__).resolve().parent
TIMED_STEPS = 2


class Measurement(NamedTuple):
    seconds_per_tree: float
    peak_gb: float
    tokens_per_tree: float = 0

    def __str__(self) -> str:
        return f"{self.seconds_per_tree:.2f} s, {self.peak_gb:.1f} GB"


def run_script(script: Path, model: str, *arguments: str, checkout: Path = BENCHMARKS.parent) -> list[str]:
    """Return the words of the script's output. The last is its peak memory in GB."""
    paths = os.pathsep.join(filter(None, (str(checkout), os.environ.get("PYTHONPATH"))))
    # A checkout's editable install maps its conf/ and external/ directories.
    python = checkout / ".venv" / "bin" / "python"
    process = subprocess.run(
        [python if python.exists() else sys.executable, "peak_memory.py", script, *arguments],
        cwd=BENCHMARKS,
        env=os.environ | {"BENCHMARK_MODEL": model, "PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )
    if process.returncode:
        raise RuntimeError(f"{script} failed:\n{process.stdout[-2000:]}\n{process.stderr[-4000:]}")
    return process.stdout.split()


def train_workload(
    case: Case, model: str, directory: Path, overrides: Mapping[str, Any], checkout: Path = BENCHMARKS.parent
) -> Measurement:
    """Run the train command with `output_dir=directory/run`."""
    dataset, output_directory = directory / "data.jsonl", directory / "run"
    directory.mkdir(parents=True, exist_ok=True)
    dataset.write_text("\n".join(map(json.dumps, case.make_rows())))
    settings = {
        "env": "custom",
        "env.dataset": dataset,
        "env.formatters": f"[{','.join(['workload.format_prompt'] * case.roles)}]",
        "env.reward": "workload.compute_reward",
        "external.mode": "workload.make_next_prompts",
        "external_prompt_passthrough": True,
        "model.name": model,
        "model.dtype": case.dtype,
        "lora.rank": case.rank,
        "lora.layers": case.lora_layers or "null",
        "algorithm": case.algorithm,
        "joint_mode": case.joint_mode,
        "num_generations": case.generations,
        "num_turns": case.turns,
        "max_new_tokens": case.new_tokens,
        "min_new_tokens": case.new_tokens,
        "trees_per_step": case.trees,
        "steps": case.warmup_steps + TIMED_STEPS,
        "kl_coef": 0,
        "entropy_coef": 0,
        "wandb.mode": "disabled",
        "output_dir": output_directory,
        **overrides,
    }
    if case.algorithm in ("maac", "iac"):
        settings["rollout_buffer_size"] = case.trees * case.turns
    if checkout != BENCHMARKS.parent and not case.lora_layers:
        del settings["lora.layers"]  # Version 0.1.0 has no such setting.
    arguments = (f"{name}={value}" for name, value in settings.items())
    peak_gb = run_script(checkout / "scripts" / "train.py", model, *arguments, checkout=checkout)[-1]
    rows = map(json.loads, (output_directory / "metrics.jsonl").read_text().splitlines())
    steps = [row for row in rows if row["phase"] == "train"]
    seconds = fmean(row["throughput/seconds_per_tree"] for row in steps[case.warmup_steps :])
    return Measurement(seconds, float(peak_gb), steps[-1]["tokens"] / len(steps) / case.trees)


def measure_checkout(case: Case, model: str, checkout: Path = BENCHMARKS.parent) -> Measurement:
    with tempfile.TemporaryDirectory() as directory:
        return train_workload(case, model, Path(directory), {}, checkout)


def measure_peer(case: Case, model: str) -> Measurement:
    return Measurement(*map(float, run_script(BENCHMARKS / "peers.py", model, json.dumps(asdict(case)))[-2:]))


def format_comparison(name: str, other: Measurement, own: Measurement) -> str:
    return f"{name}: {other}; speed-up {other.seconds_per_tree / own.seconds_per_tree:.2f}"


def print_comparison(cases: Mapping[str, Case], model: str, alone: bool, baseline: Path | None) -> None:
    print("| Workload | Tokens per tree | Floor | marl-support | Peer | Baseline |\n" + "|---" * 6 + "|")
    for name, case in cases.items():
        own = measure_checkout(case, model)
        floor = run_script(
            BENCHMARKS / "floor.py", model, json.dumps(asdict(case)), str(own.tokens_per_tree)
        )[-2]
        cells = [name, f"{own.tokens_per_tree:,.0f}", f"{float(floor):.1f} s", str(own), "", ""]
        if baseline:
            cells[5] = format_comparison(baseline.name, measure_checkout(case, model, baseline), own)
        if not alone:
            cells[4] = format_comparison(case.peer, measure_peer(case, model), own)
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--alone", action="store_true", help="skip the peers")
    parser.add_argument("--baseline", type=lambda path: Path(path).resolve(), help="another checkout to time")
    parser.add_argument("--model", default=workload.MODEL)
    parser.add_argument(
        "--random-3b", action="store_true", help="random bfloat16 weights in Qwen2.5-3B's shape"
    )
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], help="for both sides; float32 by default")
    parser.add_argument("--lora-layers", type=int, help="adapt only this many top layers, on both sides")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(CASES):
        parser.error(f"unknown workload {unknown.pop()}")
    changes = {
        "dtype": options.dtype or ("bfloat16" if options.random_3b else "float32"),
        "lora_layers": options.lora_layers,
    }
    # The peers and the baseline inherit the timeout.
    loading.cap_hub_timeout()
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(hub_constants.HF_HUB_ETAG_TIMEOUT)
    with tempfile.TemporaryDirectory() as model_directory:
        if options.random_3b:
            random_models.save_model("qwen2.5-3b", Path(model_directory))
        print_comparison(
            {name: replace(CASES[name], **changes) for name in options.workloads or CASES},
            model_directory if options.random_3b else options.model,
            options.alone,
            options.baseline,
        )
