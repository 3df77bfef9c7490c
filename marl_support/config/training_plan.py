"""Resolve the settings of `train` into typed settings, a runner and the config that the run stores."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from marl_support.config.composition import load_config
from marl_support.config.env_factory import build_runner, reject_unused_runner_settings
from marl_support.config.invocation import Invocation
from marl_support.config.key_paths import MISSING, replace_values
from marl_support.config.resume import get_resumed_values
from marl_support.config.unused_settings import reject_unused_training_settings
from marl_support.config.validation import reject_unset_values, validate_endpoints, validate_settings
from marl_support.envs.protocol import Environment
from marl_support.errors import UserError
from marl_support.llm import redact_secrets
from marl_support.records.live_objects import to_stored_value
from marl_support.records.run import RunFolder
from marl_support.rollout.env_runner import EnvRunner
from marl_support.training.settings import TrainSettings

LIVE_SECTIONS = frozenset(("env", "external", "algorithm", "warm_start"))
"""These may hold Python objects, which pydantic must neither copy nor serialise."""


@dataclass(frozen=True)
class TrainingPlan:
    settings: TrainSettings
    runner: EnvRunner
    config: dict[str, Any]
    """What `config.yaml` and W&B receive: plain data with no key."""
    group_choices: dict[str, str | None]


def plan_training(invocation: Invocation, run_directory: Path) -> TrainingPlan:
    run, values = RunFolder(run_directory), invocation.values
    if values["resume"] is True and not invocation.is_given("output_dir") and invocation.is_given("resume"):
        raise UserError("resume=true needs output_dir, the directory of the run or sweep to continue.")
    is_resumed = values["resume"] is True and run.config_file.exists()
    if is_resumed:
        values = get_resumed_values(invocation, run)
    elif values["trust_code"] is not False:
        raise UserError("trust_code has no effect without a stored run. It goes with resume=true.")
    values = {key: value for key, value in values.items() if key != "trust_code"}
    reject_unset_values(values)
    validate_endpoints(values)
    settings = validate_settings(TrainSettings, values)
    reject_unused_training_settings(invocation, settings)
    runner = build_runner(values)
    reject_unused_runner_settings(dataclasses.replace(invocation, values=values), runner)
    if not is_resumed:
        changes = _adapt_defaults(invocation, settings, runner.env)
        settings = validate_settings(TrainSettings, replace_values(values, changes))
    return TrainingPlan(settings, runner, _to_stored_config(settings), _get_group_choices(invocation))


def _adapt_defaults(invocation: Invocation, settings: TrainSettings, env: Environment) -> dict[str, Any]:
    """Drop the defaults that were chosen for another environment or model."""
    changes: dict[str, Any] = {
        f"roles.{name}": MISSING
        for name, role in settings.roles.items()
        if role.optional and name not in env.roles and not invocation.is_given(f"roles.{name}")
    }
    if not (env.players or invocation.is_given("warm_start")):
        changes["warm_start.steps"] = 0
    has_other_model = invocation.is_given("model.name") or any(role.model for role in settings.roles.values())
    if has_other_model and not invocation.is_given("lora.layers"):
        changes["lora.layers"] = None
    return changes


def _to_stored_config(settings: TrainSettings) -> dict[str, Any]:
    config = settings.model_dump(mode="json", exclude=set(LIVE_SECTIONS))
    for name in LIVE_SECTIONS:
        section = getattr(settings, name)
        fields = getattr(type(section), "model_fields", {})
        config[name] = {
            getattr(fields.get(key), "alias", None) or key: to_stored_value(value)
            for key, value in dict(section).items()
        }
    return redact_secrets({name: config[name] for name in TrainSettings.model_fields})


def _get_group_choices(invocation: Invocation) -> dict[str, str | None]:
    return load_config("train", {})[1] | dict(invocation.groups)
