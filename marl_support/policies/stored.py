"""Load the team of a stored run. torch is imported only when a model is loaded."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from marl_support.engine.settings import NANO, PolicySettings
from marl_support.envs.protocol import Environment
from marl_support.errors import UserError
from marl_support.policies.base import Team
from marl_support.policies.settings import RoleSettings
from marl_support.records.hashing import hash_values
from marl_support.records.run import ModelRecord, RunFolder
lazy from marl_support.policies.lineup import Lineup, build_lineup, build_lora_lineup

type StepChoice = int | str | None
"""An RL step whose adapters a run has kept, `best` or `last`. None stands for the run's `adapters/`."""


def get_snapshot_directory(run: RunFolder, step: int) -> Path:
    return run.checkpoints / f"step-{step:06d}"


def list_snapshot_steps(run: RunFolder) -> list[int]:
    """The RL steps whose adapters are kept under `checkpoints/`."""
    return sorted(
        int(path.name.removeprefix("step-")) for path in run.checkpoints.glob("step-" + "[0-9]" * 6)
    )


def find_adapters_directory(run: RunFolder, step: StepChoice = None) -> Path:
    if step is None:
        return run.adapters
    summary = run.summary()
    number = {"best": summary.best_step, "last": summary.steps}.get(step) if isinstance(step, str) else step
    if number is None and step == "best":
        raise UserError(f"step=best: {run.path} has no validation results, so it has no best step.")
    current = summary.steps if summary.selected_step is None else summary.selected_step
    kept = list_snapshot_steps(run)
    if number in kept:
        return get_snapshot_directory(run, number)
    if number == current:
        return run.adapters
    raise UserError(
        f"step={step}: {run.path} has the adapters of the steps "
        f"{', '.join(map(str, sorted({*kept, current})))}. Train with keep_every=N to keep more."
    )


def get_model_copy(run: RunFolder, name: str) -> Path:
    """Where `run` would hold the base model `name`. A run copies nano, and an export any local model."""
    return run.base if name == NANO else run.path / "models" / hash_values(name)[:12]


def _read_model_records(run: RunFolder) -> dict[str, ModelRecord]:
    """Each record under its model's name, and under the path of its copy."""
    records = run.summary().models
    return records | {str(get_model_copy(run, name)): record for name, record in records.items()}


def _read_roles(run: RunFolder, step: StepChoice) -> dict[str, RoleSettings]:
    """Every role as the run left it, with no endpoint: a stored config never chooses where a key is sent."""
    config, summary, directory = run.config(), run.summary(), find_adapters_directory(run, step)
    roles = {}
    for name in summary.roles:
        role = RoleSettings.model_validate(config["roles"].get(name, {}))
        model_copy = get_model_copy(run, role.model or config["model"]["name"])
        model = str(model_copy) if model_copy != run.base and model_copy.is_dir() else role.model
        adapter = str(directory / summary.adapters.get(name, name))
        roles[name] = role.model_copy(update={"adapter": adapter, "api": {}, "model": model})
    return roles


def _select_roles(
    run: RunFolder, env: Environment, api: Mapping[str, Any] | None, step: StepChoice
) -> dict[str, RoleSettings]:
    stored = _read_roles(run, step)
    for name in env.roles:
        if name not in stored:
            raise UserError(
                f"{run.path} has the roles {', '.join(stored)}, and this environment needs {name}."
            )
        if stored[name].kind == "api" and not (api and api.get("base_url")):
            raise UserError(f"An API model played {name} in {run.path}. Give api.base_url and api.model.")
    return {name: stored[name].model_copy(update={"api": dict(api or {})}) for name in env.roles}


def _read_policy_settings(run: RunFolder, device: str) -> PolicySettings:
    return PolicySettings.select_from(run.config() | {"device": device})


def get_stored_roles(
    run_directory: str | Path, env: Environment, api: Mapping[str, Any] | None = None, step: StepChoice = None
) -> dict[str, RoleSettings]:
    """Each role with the paths of its adapter and base model, so that roles of several runs can be mixed."""
    run = RunFolder(run_directory)
    default_model = _read_policy_settings(run, "auto").model.name
    roles = _select_roles(run, env, api, step)
    models = {name: role.model or default_model for name, role in roles.items()}
    return {
        name: role.model_copy(update={"model": str(run.base) if models[name] == NANO else models[name]})
        for name, role in roles.items()
    }


def load_stored_team(
    run_directory: str | Path,
    env: Environment,
    trained: bool = True,
    api: Mapping[str, Any] | None = None,
    settings: PolicySettings | None = None,
    step: StepChoice = None,
    device: str = "auto",
) -> Team:
    """The team of a run or, if not `trained`, its base models with no trained adapters.

    Roles that an API model played use `api`. `settings` replace the run's own, and `device`.
    """
    run = RunFolder(run_directory)
    summary, roles = run.summary(), _select_roles(run, env, api, step)
    if not trained:
        roles = {
            name: role.model_copy(update={"adapter": None}) if role.kind == "trained" else role
            for name, role in roles.items()
        }
    settings = settings or _read_policy_settings(run, device)
    return build_lineup(
        settings, roles, env, lambda: run.base, summary.adapters, _read_model_records(run)
    ).team


def load_stored_lineup(
    run_directory: str | Path, *, chat: bool, device: str = "auto", step: StepChoice = None
) -> Lineup:
    """The roles of a run that have an adapter. This needs no environment."""
    run = RunFolder(run_directory)
    summary, settings = run.summary(), _read_policy_settings(run, device)
    return build_lora_lineup(
        settings, _read_roles(run, step), chat, lambda: run.base, summary.adapters, _read_model_records(run)
    )
