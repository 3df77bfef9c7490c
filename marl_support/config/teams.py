"""Resolve a team's name into the settings and the runner that it plays with, and build it."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from marl_support.config.composition import list_groups, load_config
from marl_support.config.env_factory import (
    LINKED_KEYS,
    build_runner,
    link_env_settings,
    reject_unused_runner_settings,
)
from marl_support.config.invocation import Invocation, to_dict
from marl_support.config.key_paths import MISSING, get_value, replace_values
from marl_support.config.stored_overrides import (
    read_training_config,
    reject_untrusted_code,
    require_objects_again,
    take_hosts_from_command,
)
from marl_support.config.validation import select_settings
from marl_support.engine.settings import PolicySettings
from marl_support.errors import UserError
from marl_support.policies.base import Policy, make_scripted_team
from marl_support.records.hashing import hash_path
from marl_support.records.live_objects import to_stored_value
from marl_support.records.run import RunFolder
from marl_support.rollout.env_runner import EnvRunner
from marl_support.rollout.settings import RunnerSettings
from marl_support.rollout.stored_config import RUNNER_KEYS, TARGET_KEY, find_input_copies, list_code_settings
lazy from marl_support.policies.api import ApiPolicy
lazy from marl_support.policies.lineup import build_lineup
lazy from marl_support.policies.stored import load_stored_team
lazy from marl_support.training.nano import get_cached_model

log = logging.getLogger(__name__)

UNTRAINED, API = "untrained", "api"
RESERVED_NAMES = ("expert", "novice", UNTRAINED, API)
WEIGHT_SETTINGS = ("model.name", "model.revision", "nano", "lora")
"""These describe a run's weights, so a command cannot change them."""


@dataclass(frozen=True)
class TeamSetup:
    """All that took effect for one team."""

    name: str
    runner: EnvRunner
    runner_values: dict[str, Any]
    run: RunFolder | None = None
    """The run that holds the team's adapters, or an untrained team's base model."""
    policy: PolicySettings | None = None
    """The model and sampling settings, if a local model plays."""
    api: Mapping[str, Any] | None = None
    """The endpoint, if an API model plays any role."""


def find_run(name: str) -> RunFolder | None:
    """The run or export that `name` stands for. Write `./expert` for a directory with a team's name."""
    path = Path(name).expanduser()
    if name in RESERVED_NAMES or not path.is_dir():
        return None
    run = RunFolder(path)
    if not run.adapters.is_dir():
        raise UserError(f"{name} has no adapters/ directory. Give the output_dir of a training run.")
    return run


def resolve_teams(invocation: Invocation, names: Sequence[str]) -> list[TeamSetup]:
    """One setup for each name, all with the same `env_fingerprint`. No model is loaded.

    Every team meets the scenarios of the first run named. Each run keeps its own prompt format, turn order
    and transition, and a team that is not a run takes the first run's.
    """
    runs = {name: run for name in names if (run := find_run(name))}
    first_run = next(iter(runs.values()), None)
    first_values = _get_runner_values(invocation, first_run)
    first_runner = build_runner(first_values)
    reject_unused_runner_settings(invocation, first_runner)
    setups = []
    for name in names:
        run, values, runner = runs.get(name), first_values, first_runner
        if first_run and run and run is not first_run:
            values, runner = _match_environment(invocation, run, first_run, first_values, first_runner)
        setups.append(_resolve_team(invocation, name, runner, values, run, first_run))
    _reject_unused_team_settings(invocation, setups)
    return setups


def build_team(setup: TeamSetup, step: int | str | None = None, trained: bool = True) -> dict[str, Policy]:
    """Load the team. `step` chooses a run's checkpoint, and `trained=False` gives its base model."""
    env, policy = setup.runner.env, setup.policy
    if setup.run and setup.name != UNTRAINED:
        return dict(load_stored_team(setup.run.path, env, trained, setup.api, policy, step))
    if policy:
        base = setup.run.base if setup.run and setup.run.base.exists() else None
        return dict(build_lineup(policy, {}, env, lambda: base or get_cached_model(policy, env)).team)
    if setup.api is not None:
        return dict.fromkeys(env.roles, ApiPolicy(env, setup.api))
    return make_scripted_team(env, setup.name)


def _get_runner_values(invocation: Invocation, run: RunFolder | None) -> dict[str, Any]:
    """The run's environment and transition under the given settings. LLM endpoints come from the command."""
    composed = {key: invocation.values[key] for key in RunnerSettings.model_fields}
    if run is None:
        return composed
    stored = read_training_config(run)
    names_env = "env" in invocation.groups or invocation.is_given(f"env.{TARGET_KEY}")
    if names_env and to_stored_value(composed["env"][TARGET_KEY]) != stored["env"][TARGET_KEY]:
        return composed
    values = composed | {key: stored[key] for key in ("env", *RUNNER_KEYS) if key in stored}
    # Format 1 allowed `env.turn_order` to differ from `turn_order`, and the environment's took effect.
    values |= {
        key: value for key, value in stored["env"].items() if key in LINKED_KEYS and key in RUNNER_KEYS
    }
    changes = _get_preset_values(invocation) | invocation.get_given_values(RunnerSettings.model_fields)
    values = replace_values(values, _resolve_input_files(run, stored, changes))
    values = link_env_settings(replace_values(take_hosts_from_command(values, invocation), changes))
    require_objects_again(values, run)
    reject_untrusted_code(list_code_settings(values), invocation, run)
    return values


def _get_preset_values(invocation: Invocation) -> dict[str, Any]:
    """What a given `env` preset changes in the default environment."""
    if "env" not in invocation.groups:
        return {}
    default, preset = to_dict(load_config(invocation.command, {})[0])["env"], invocation.values["env"]
    if preset[TARGET_KEY] != default[TARGET_KEY]:
        return {}
    return {f"env.{key}": value for key, value in preset.items() if default.get(key, MISSING) != value}


def _resolve_input_files(
    run: RunFolder, stored: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[str, str]:
    """Point each input at the run's copy. Any other must still have the content that the run saw."""
    copies = {name: str(path) for name, path in find_input_copies(run).items()}
    for name, stored_hash in run.summary().input_hashes.items():
        path = get_value(stored, name)
        if name in copies or name in given or not (name.startswith("env.") and isinstance(path, str)):
            continue
        file = Path(path).expanduser()
        if not file.exists() or hash_path(file) != stored_hash:
            problem = "is not the file that it was trained with" if file.exists() else "does not exist here"
            raise UserError(f"{run.path} has {name}={path}, which {problem}. Give {name}=FILE.")
    return {name: path for name, path in copies.items() if name.startswith("env.")}


def _match_environment(
    invocation: Invocation,
    run: RunFolder,
    first_run: RunFolder,
    first_values: Mapping[str, Any],
    first_runner: EnvRunner,
) -> tuple[dict[str, Any], EnvRunner]:
    """Give `run` those settings of the first run's environment that enter the fingerprint."""
    values = _get_runner_values(invocation, run)
    own_env, first_env = values["env"], first_values["env"]
    if own_env[TARGET_KEY] != first_env[TARGET_KEY]:
        raise UserError(f"{first_run.path} and {run.path} were trained on different environments.")
    runner = build_runner(values)
    if runner.env_fingerprint == first_runner.env_fingerprint:
        return values, runner
    differing = [
        k for k in own_env | first_env if own_env.get(k) != first_env.get(k) and k not in LINKED_KEYS
    ]
    replaced = [key for key in differing if changes_fingerprint(first_values, first_runner, key, own_env)]
    values = replace_values(values, {f"env.{key}": first_env.get(key, MISSING) for key in replaced})
    runner = build_runner(values)
    if runner.env_fingerprint != first_runner.env_fingerprint:
        name = next((key for key in ("num_turns", "turn_order") if values[key] != first_values[key]), "env")
        raise UserError(
            f"{first_run.path} and {run.path} differ in {name}, so their results cannot be subtracted. "
            f"Give {name} to set it for both."
        )
    log.warning(f"{run.path} is evaluated with the env.{', env.'.join(replaced)} of {first_run.path}.")
    return values, runner


def changes_fingerprint(
    values: Mapping[str, Any], runner: EnvRunner, key: str, env: Mapping[str, Any]
) -> bool:
    try:
        changed = build_runner(replace_values(values, {f"env.{key}": env.get(key, MISSING)}))
    except UserError:
        return True
    return changed.env_fingerprint != runner.env_fingerprint


def _resolve_team(
    invocation: Invocation,
    name: str,
    runner: EnvRunner,
    values: dict[str, Any],
    run: RunFolder | None,
    first_run: RunFolder | None,
) -> TeamSetup:
    api, given = invocation.values.get("api"), invocation.get_given_values(PolicySettings.model_fields)
    if name == API:
        return TeamSetup(name, runner, values, api=api)
    if run is None and name != UNTRAINED:
        if name not in runner.env.players:
            known = ", ".join([*runner.env.players, UNTRAINED, API])
            raise UserError(f"There is no team {name}. Use {known} or the output_dir of a training run.")
        return TeamSetup(name, runner, values)
    if run is None and (
        first_run is None or any(map(invocation.is_given, WEIGHT_SETTINGS)) or "model" in invocation.groups
    ):
        # A model and an environment bring their sampling limits from the recipes that `train` uses.
        groups = {
            group: choice for group, choice in invocation.groups.items() if group in list_groups("train")
        }
        policy_values = replace_values(to_dict(load_config("train", groups)[0]), {"lora.layers": None})
        if first_run:
            policy_values["max_new_tokens"] = first_run.config()["max_new_tokens"]
        policy = select_settings(PolicySettings, replace_values(policy_values, given))
        return TeamSetup(name, runner, values, policy=policy)
    source = run or first_run
    assert source is not None
    stored: dict[str, Any] = source.config() | {"device": "auto"}
    changes = {key: value for key, value in given.items() if not _is_weight_setting(key)}
    has_api_role = run and any(role.get("kind") == API for role in stored["roles"].values())
    policy = select_settings(PolicySettings, replace_values(stored, changes))
    return TeamSetup(name, runner, values, source, policy, api if has_api_role else None)


def _is_weight_setting(name: str) -> bool:
    return any(f"{name}.".startswith(f"{prefix}.") for prefix in WEIGHT_SETTINGS)


def _reject_unused_team_settings(invocation: Invocation, setups: Sequence[TeamSetup]) -> None:
    teams = " or ".join(setup.name for setup in setups)
    if (given_api := invocation.get_given_values([API])) and all(setup.api is None for setup in setups):
        raise UserError(f"{next(iter(given_api))} has no effect: no API model plays in {teams}.")
    given = invocation.get_given_values(PolicySettings.model_fields)
    if "model" in invocation.groups:
        given = {"model.name": invocation.values["model"]["name"]} | given
    policies = [setup.policy.model_dump() for setup in setups if setup.policy]
    for name, value in given.items():
        if not policies:
            raise UserError(f"{name} has no effect: no local model plays in {teams}.")
        if _is_weight_setting(name) and all(get_value(policy, name) != value for policy in policies):
            actual = get_value(policies[0], name)
            raise UserError(f"{name}={value} has no effect: {teams} has the weights of {name}={actual}.")
