"""`marl-support train`."""

import dataclasses
import sys
from contextlib import suppress
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from marl_support.api import run_training
from marl_support.config.env_factory import normalize_invocation
from marl_support.config.invocation import read_invocation
from marl_support.distributed import is_first_rank
lazy from marl_support.config.sweeps import find_job_directory
lazy from marl_support.training.display import print_results


def run(cfg: DictConfig, swept_names: frozenset[str] = frozenset(), is_requeued: bool = False) -> None:
    hydra, invocation = HydraConfig.get(), read_invocation("train", cfg)
    directory = numbered_directory = Path(hydra.runtime.output_dir)
    sweep = Path(hydra.runtime.cwd, hydra.sweep.dir) if hydra.mode == RunMode.MULTIRUN else None
    try:
        invocation = dataclasses.replace(normalize_invocation(invocation), swept_names=swept_names)
        if sweep and invocation.values["resume"] is True and invocation.is_given("output_dir"):
            directory = find_job_directory(invocation, sweep, numbered_directory)
        if is_requeued:
            invocation = dataclasses.replace(invocation, values=invocation.values | {"resume": True})
        result = run_training(
            invocation, directory, sweep.name if sweep else None, bool(sweep) or is_requeued
        )
    finally:
        with suppress(OSError):
            numbered_directory.rmdir()  # Hydra has created it, and a dry or rejected run leaves it empty.
    if result.summary and result.summary.status == "stopped":
        print(f"Stopped and saved. To continue, add: resume=true output_dir={cfg.output_dir}")
        sys.exit(130)
    if result.summary and is_first_rank():
        print_results(result.summary)
        print(f"The run is in {directory}")
