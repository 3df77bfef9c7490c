"""Check exactness, resuming, speed and memory on a GPU, with random weights and no network.

python benchmarks/gpu_check.py [CHECK ...] [--baseline CHECKOUT] [--tiny]
"""

import argparse
import json
import os
import platform
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from unittest import mock

os.environ.update(HF_HUB_OFFLINE="1", USE_HUB_KERNELS="NO")

import random_models
import speed
import torch
from cases import Case
from gpu_exactness import measure_errors
from safetensors.torch import load_file

from marl_support.engine.settings import ModelSettings

ERROR_FACTOR = 2
"""How much larger than plain PEFT's rounding error the engine's may be."""
PEER_TARGET, BASELINE_TARGET = 10, 5
ALLOCATOR_GB = 23
"""What a 24 GB card leaves to torch's allocator after the CUDA context."""
TINY_CASE = Case(roles=2, generations=2, prompt_tokens=20, new_tokens=4, dtype="bfloat16")

type Results = Iterator[tuple[bool, str]]


@dataclass
class GpuCheck:
    directory: Path
    is_tiny: bool
    baseline: Path | None

    def get_model(self, shape: str) -> str:
        path = self.directory / ("tiny" if self.is_tiny else shape)
        return str(path) if path.exists() else random_models.save_model(path.name, path)

    def check_exactness(self) -> Results:
        for load_in_4bit in (False, True):
            model = ModelSettings(name=self.get_model("small"), dtype="bfloat16", load_in_4bit=load_in_4bit)
            for name, (actual, plain) in measure_errors(model, checkpointing=load_in_4bit).items():
                precision = "4 bits" if load_in_4bit else "bfloat16"
                yield (
                    actual <= ERROR_FACTOR * plain,
                    f"{precision}, {name}: {actual:.4f} (plain PEFT {plain:.4f})",
                )

    def check_resume(self) -> Results:
        directory, weights = self.directory / "resume", []
        overrides = {"model.load_in_4bit": True, "activation_checkpointing": True, "kl_coef": 0.04}
        for changes in ({"steps": 2}, {"steps": 4, "resume": True}):
            speed.train_workload(TINY_CASE, self.get_model("small"), directory, overrides | changes)
            tensors = load_file(min(directory.glob("run/adapters/*/adapter_model.safetensors")))
            weights.append(torch.cat([tensor.flatten() for tensor in tensors.values()]))
        rows = map(json.loads, (directory / "run" / "metrics.jsonl").read_text().splitlines())
        steps = [row["step"] for row in rows if row["phase"] == "train"]
        change = ((weights[1] - weights[0]).norm() / weights[0].norm()).item()
        yield (
            steps == [1, 2, 3, 4] and 0 < change < 0.5,
            f"4-bit run resumed: steps {steps}, weights moved by {change:.2%}",
        )

    def check_speed(self) -> Results:
        case = TINY_CASE if self.is_tiny else Case(dtype="bfloat16", warmup_steps=1)
        model = self.get_model("qwen2.5-3b")
        own = speed.measure_checkout(case, model)
        yield True, f"W1, {own.tokens_per_tree:,.0f} tokens per tree: {own}"
        graphed = speed.train_workload(case, model, self.directory / "graphs", {"cuda_graphs": True})
        yield True, f"W1 with cuda_graphs=true: {graphed}"
        others = {"CoMLRL": (speed.measure_peer(case, model), PEER_TARGET)}
        if self.baseline:
            others[self.baseline.name] = speed.measure_checkout(case, model, self.baseline), BASELINE_TARGET
        for name, (other, target) in others.items():
            is_met = self.is_tiny or other.seconds_per_tree >= target * own.seconds_per_tree
            yield is_met, f"{speed.format_comparison(name, other, own)} (target {target})"

    def check_memory(self) -> Results:
        case = TINY_CASE if self.is_tiny else Case(trees=8, rank=32, dtype="bfloat16")
        overrides = {"model": "llama3_8b", "kl_coef": 0.04}
        with mock.patch.dict(os.environ, BENCHMARK_GPU_GB=str(ALLOCATOR_GB)):
            result = speed.train_workload(
                case, self.get_model("llama3-8b"), self.directory / "memory", overrides
            )
        yield (
            result.peak_gb <= ALLOCATOR_GB,
            f"model=llama3_8b, {case.roles} roles, {case.trees} trees per step: {result}",
        )


def main() -> int:
    names = ["exactness", "resume", "speed", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", choices=names, help="all by default")
    parser.add_argument("--baseline", type=lambda path: Path(path).resolve(), help="another checkout to time")
    parser.add_argument(
        "--tiny", action="store_true", help="a size that a CPU can run, with no speed targets"
    )
    options = parser.parse_args()
    if not (options.tiny or torch.cuda.is_available()):
        parser.error("torch sees no GPU. Add --tiny to run a small size on the CPU.")
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
    packages = ", ".join(
        f"{p} {version(p)}" for p in ("torch", "transformers", "peft", "bitsandbytes", "comlrl")
    )
    print(f"{device}, Python {platform.python_version()}, {packages}", flush=True)
    failure_count, start = 0, time.perf_counter()
    with tempfile.TemporaryDirectory() as directory:
        check = GpuCheck(Path(directory), options.tiny, options.baseline)
        for name in options.checks or names:
            try:
                for passed, message in getattr(check, f"check_{name}")():
                    failure_count += not passed
                    print(f"{'ok  ' if passed else 'FAIL'} {name}: {message}", flush=True)
            except RuntimeError as error:
                failure_count += 1
                print(f"FAIL {name}: {error}", flush=True)
    print(f"{failure_count} failures in {time.perf_counter() - start:.0f} s")
    return min(failure_count, 1)


if __name__ == "__main__":
    sys.exit(main())
