"""The settings of a resumed run: its stored ones, and then those that the user gave."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import msgspec

from marl_support.config.env_factory import link_env_settings
from marl_support.config.invocation import Invocation
from marl_support.config.key_paths import MISSING, get_value, replace_values
from marl_support.config.stored_overrides import (
    is_users_own_code,
    read_training_config,
    reject_untrusted_code,
    require_objects_again,
    take_hosts_from_command,
)
from marl_support.config.validation import list_endpoint_sections
from marl_support.distributed import is_first_rank
from marl_support.errors import UserError
from marl_support.records.run import RunFolder, flatten_config, write_atomically
from marl_support.rollout.stored_config import TARGET_KEY, list_code_settings
from marl_support.training.output_directory import ADDED_LATER

PER_COMMAND_KEYS = ("resume", "dry_run", "output_dir", "trust_code", "device", "wandb")
"""These always come from the command. A stored config must not choose where a run is uploaded."""
ENDPOINT_GROUPS = ("judge", "customer")


def get_resumed_values(invocation: Invocation, run: RunFolder) -> dict[str, Any]:
    """No default of this release enters, so the run continues as it was started."""
    stored = read_training_config(run)
    for group, before, now in list_changed_groups(invocation, run, stored):
        raise UserError(
            f"{run.path} was started with {group}={before}, not {group}={now}. Resume with the same "
            "settings, or choose another output_dir."
        )
    former_defaults = {
        n: value for n, value in ADDED_LATER.items() if get_value(stored, n, MISSING) is MISSING
    }
    changes = former_defaults | {key: invocation.values[key] for key in PER_COMMAND_KEYS}
    changes |= _keep_tracking_choices(stored, invocation)
    for group in ENDPOINT_GROUPS:
        if group in invocation.groups and invocation.values[group]["kind"] != stored[group]["kind"]:
            changes[group] = invocation.values[group]
    values = take_hosts_from_command(replace_values(stored, changes), invocation)
    values = link_env_settings(replace_values(values, invocation.get_given_values()))
    for name, section in list_endpoint_sections(stored).items():
        if section.get("base_url") and not get_value(values, f"{name}.base_url"):
            raise UserError(
                f"{run.path} called {name}, and a stored config never chooses a host. "
                f"Give {name}'s address again, as when the run was started."
            )
    require_objects_again(values, run)
    reject_untrusted_code(
        _list_all_code_settings(values), invocation, run, partial(is_users_own_code, run=run)
    )
    return values


def _keep_tracking_choices(stored: Mapping[str, Any], invocation: Invocation) -> dict[str, Any]:
    """The run keeps its W&B project, and stays offline if it was. Only the command can name an entity."""
    kept = {f"wandb.{key}": value for key, value in stored["wandb"].items() if key != "entity"}
    if kept["wandb.mode"] == "online":
        del kept["wandb.mode"]
    return kept


def _list_all_code_settings(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    yield from list_code_settings(values)
    if target := values["algorithm"].get(TARGET_KEY):
        yield f"algorithm.{TARGET_KEY}", target


def list_changed_groups(
    invocation: Invocation, run: RunFolder, stored: Mapping[str, Any]
) -> Iterator[tuple[str, Any, Any]]:
    """Each given group whose choice is not the run's, with the earlier and the given choice."""
    choices = read_group_choices(run)
    for group, choice in invocation.groups.items():
        if group in ENDPOINT_GROUPS:
            continue
        if group in choices:
            if choices[group] != choice:
                yield group, choices[group], choice
            continue
        # Format 1 does not record choices, so the keys that identify one are compared.
        section = "roles" if group == "lineup" else group
        for name, now in flatten_config({section: invocation.values.get(section)}):
            before = get_value(stored, name, now)
            if name.endswith((".name", f".{TARGET_KEY}", ".kind")) and before != now:
                yield name, before, now


@contextmanager
def record_group_choices(run: RunFolder, choices: Mapping[str, str | None]) -> Iterator[None]:
    """Store a new run's choices, and remove them again if the run is rejected before it starts."""
    is_new = is_first_rank() and not (run.config_file.exists() or run.groups_file.exists())
    had_directory = run.path.exists()
    if is_new:
        write_atomically(run.groups_file, msgspec.json.encode(choices))
    try:
        yield
    finally:
        if is_new and not run.config_file.exists():
            run.groups_file.unlink()
            if not had_directory:
                with suppress(OSError):
                    run.path.rmdir()


def read_group_choices(run: RunFolder) -> dict[str, str | None]:
    if not run.groups_file.exists():
        return {}
    try:
        return msgspec.json.decode(run.groups_file.read_bytes(), type=dict[str, str | None])
    except msgspec.DecodeError as error:
        raise UserError(f"{run.groups_file} is damaged: {error}") from error
