"""Give each job of a resumed sweep its own run, although Hydra's job numbers shift when values are added."""

import itertools
from pathlib import Path

from filelock import FileLock

from marl_support.config.invocation import Invocation
from marl_support.config.key_paths import MISSING, get_value
from marl_support.config.resume import ENDPOINT_GROUPS, PER_COMMAND_KEYS, list_changed_groups
from marl_support.errors import UserError
from marl_support.llm import redact_secrets
from marl_support.records.hashing import hash_values
from marl_support.records.live_objects import to_stored_value
from marl_support.records.run import RunFolder, flatten_config, write_atomically
from marl_support.training.output_directory import may_change_on_resume

CLAIM_FILE = ".job"
"""Reserves a directory for a new job until it has written its config."""


def find_job_directory(invocation: Invocation, sweep_directory: Path, numbered_directory: Path) -> Path:
    """The stored run with this job's settings, or else an unused directory."""
    with FileLock(sweep_directory / ".lock"):
        runs = [RunFolder(path.parent) for path in sorted(sweep_directory.rglob("config.yaml"))]
        runs = [run for run in runs if run.exists()]
        if not runs:
            raise UserError(f"There is no run in {sweep_directory}, so resume=true has nothing to continue.")
        if matches := [run for run in runs if _matches_job(run, invocation)]:
            return min(matches, key=lambda run: _count_differences(run, invocation)).path
        job_id = hash_values(
            redact_secrets(to_stored_value(invocation.get_given_values())), dict(invocation.groups)
        )
        others = (sweep_directory / str(number) for number in itertools.count())
        directory = next(d for d in itertools.chain([numbered_directory], others) if _is_free(d, job_id))
        write_atomically(directory / CLAIM_FILE, job_id.encode())
        return directory


def _matches_job(run: RunFolder, invocation: Invocation) -> bool:
    stored = run.config()
    given = {name: value for name, value in invocation.get_given_values().items() if value is not MISSING}
    for group in ENDPOINT_GROUPS:
        if group in invocation.swept_names:
            given |= {f"{group}.{key}": invocation.values[group].get(key) for key in ("kind", "model")}
    return not any(list_changed_groups(invocation, run, stored)) and all(
        get_value(stored, name) == value
        for name, value in redact_secrets(to_stored_value(given)).items()
        if name in invocation.swept_names or not (may_change_on_resume(name) or name in PER_COMMAND_KEYS)
    )


def _count_differences(run: RunFolder, invocation: Invocation) -> int:
    stored = run.config()
    return sum(get_value(stored, name, value) != value for name, value in flatten_config(invocation.values))


def _is_free(directory: Path, job_id: str) -> bool:
    claim = directory / CLAIM_FILE
    return not RunFolder(directory).exists() and (not claim.exists() or claim.read_text() == job_id)
