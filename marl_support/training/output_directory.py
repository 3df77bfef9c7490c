"""Claim a run's directory: a new run overwrites nothing, and a resumed one keeps its settings and inputs."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from marl_support.errors import UserError
from marl_support.llm.endpoint import ACCESS_SETTINGS
from marl_support.policies.settings import RoleSettings
from marl_support.policies.stored import get_snapshot_directory, list_snapshot_steps
from marl_support.records.run import RunFolder, SettingChange
from marl_support.training.settings import TrainSettings

INVOCATION_SETTINGS = frozenset({"resume", "dry_run", "output_dir"})
CHANGEABLE_SETTINGS = INVOCATION_SETTINGS | {
    *("steps", "rl_tokens", "learning_rate", "critic_learning_rate", "max_leaves"),
    *("checkpoint_every", "keep_every", "select_step", "wandb", "eval.every", "eval.every_episodes"),
    *("device", "cache_mib", "token_budget", "activation_checkpointing"),
    *("cuda_graphs", "activation_cache_mib"),
}
CHANGEABLE_ROLE_SETTINGS = frozenset({"learning_rate", "optional"})
ENDPOINT_SECTIONS = ("judge.", "customer.", "env.judge.", "env.customer.", "external.expert.")
ADDED_LATER: Mapping[str, Any] = frozendict(
    {
        "advantage_scale": "std",
        "merge_decisions": False,
        "nano.draws": 1,
        "optimizer": "adamw",
        "warm_start.draws": 1,
        "warm_start.train_loaded_adapters": True,
    }
)
"""By dotted name, what a run did if its `config.yaml` predates the setting."""


def may_change_on_resume(name: str) -> bool:
    section, *keys = name.split(".")
    if section == "roles" and len(keys) == 2:
        return keys[1] in CHANGEABLE_ROLE_SETTINGS
    if section == "roles" or name.startswith(ENDPOINT_SECTIONS):
        return keys[-1] in ACCESS_SETTINGS | {"base_url"} if keys else False
    return name in CHANGEABLE_SETTINGS or section in CHANGEABLE_SETTINGS


def _get_default(name: str) -> Any:
    """The value of a setting that no config gives, or None if it has no default."""
    section, *keys = name.split(".")
    value: Any
    if section == "roles" and keys:
        value, keys = RoleSettings(), keys[1:]
    else:
        field = TrainSettings.model_fields.get(section)
        value = None if field is None or field.is_required() else field.get_default(call_default_factory=True)
    for key in keys:
        value = (dict(value) if isinstance(value, BaseModel | Mapping) else {}).get(key)
    return to_jsonable_python(value)


def _compare_configs(
    stored: Mapping[str, Any], given: Mapping[str, Any], prefix: str = ""
) -> Iterator[tuple[str, Any, Any]]:
    """The name and both values of each setting that differs. A key that one side lacks has its default."""
    for key in {**stored, **given}:
        name = f"{prefix}{key}"
        after = given[key] if key in given else _get_default(name)
        before = stored[key] if key in stored else _get_default(name)
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            yield from _compare_configs(stored.get(key, {}), given.get(key, {}), f"{name}.")
        elif key not in stored and name in ADDED_LATER:
            if after not in (ADDED_LATER[name], before):
                yield name, ADDED_LATER[name], after
        elif before != after and (before or after or {type(before), type(after)} & {bool, int, float}):
            yield name, before, after


def list_setting_changes(
    stored: Mapping[str, Any], given: Mapping[str, Any], step: int
) -> list[SettingChange]:
    return [
        SettingChange(name, step, before, after)
        for name, before, after in _compare_configs(stored, given)
        if name not in INVOCATION_SETTINGS
    ]


def has_run_files(run: RunFolder) -> bool:
    return bool(_list_run_files(run))


def _list_run_files(run: RunFolder) -> list[Path]:
    paths = [run.config_file, run.summary_file, run.metrics_file, run.path / "report.html"]
    paths += [run.rollouts, run.adapters, run.checkpoints, run.base, run.inputs]
    return [path for path in paths if path.exists()]


def validate_run_directory(
    run: RunFolder, config: Mapping[str, Any], input_hashes: Mapping[str, str], resume: bool
) -> None:
    if not (existing := _list_run_files(run)):
        return
    if not resume:
        raise UserError(
            f"{run.path} already holds {existing[0].name}. Choose another output_dir, or continue that run "
            "with resume=true."
        )
    stored = run.config()
    if "joint_mode" not in stored:
        raise UserError(f"{run.path} is not a training run. Choose another output_dir.")
    if changes := [
        change for change in _compare_configs(stored, config) if not may_change_on_resume(change[0])
    ]:
        before, after = (" ".join(f"{change[0]}={change[at]}" for change in changes) for at in (1, 2))
        raise UserError(
            f"{run.path} was started with {before}, not {after}. Resume with the same settings, or choose "
            "another output_dir."
        )
    if not run.exists():
        return
    summary = run.summary()
    if summary.steps > config["steps"]:
        raise UserError(
            f"{run.path} has already taken {summary.steps} steps. Set steps={summary.steps} or more."
        )
    for name, stored_hash in summary.input_hashes.items():
        if input_hashes.get(name) != stored_hash:
            raise UserError(
                f"The content of {name} has changed since {run.path} was started. Restore it to resume, or "
                f"start a new run from these adapters with init_from={run.path}."
            )


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise UserError(f"Another process is writing to {directory}. Choose another output_dir.") from error
    with lock:
        yield


def copy_inputs(run: RunFolder, files: Mapping[str, Path]) -> None:
    """Keep a copy of each file or directory, unless the run has one."""
    for name, source in files.items():
        directory = run.get_input_directory(name)
        if not directory.exists():
            partial = directory.with_name(f".{name}.partial")
            partial.mkdir(parents=True, exist_ok=True)
            Path(source).copy_into(partial)
            partial.rename(directory)


def get_tree_file_step(file_name: str) -> int:
    return int(file_name.partition(".")[0].rpartition("-")[2])


def rewind_to_checkpoint(run: RunFolder, step: int, metrics_bytes: int) -> None:
    """Delete what was written after the checkpoint. The resumed run writes it again."""
    run.metrics_file.touch()
    os.truncate(run.metrics_file, metrics_bytes)
    for path in [*run.tree_files("train"), *run.tree_files("validation")]:
        if get_tree_file_step(path.name) > step:
            path.unlink()
    for snapshot_step in list_snapshot_steps(run):
        if snapshot_step > step:
            shutil.rmtree(get_snapshot_directory(run, snapshot_step))
    own_directories = [run.path, run.rollouts, run.checkpoints, run.inputs, *run.adapters.glob("*/")]
    for path in [path for directory in own_directories for path in directory.glob(".*.partial")]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
