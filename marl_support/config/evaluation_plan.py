"""Resolve the settings of `evaluate` into teams, scenarios and a record of what took effect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from marl_support.config.invocation import Invocation
from marl_support.config.server_settings import reject_server_mismatch
from marl_support.config.teams import UNTRAINED, TeamSetup, build_team, resolve_teams
from marl_support.config.validation import select_settings, validate_endpoints
from marl_support.errors import UserError
from marl_support.evaluation.episodes import get_held_out_seeds
from marl_support.evaluation.settings import EvaluationSettings
from marl_support.evaluation.team_evaluation import EvaluatedTeam
from marl_support.llm import redact_secrets
from marl_support.llm.endpoint import ACCESS_SETTINGS
from marl_support.policies.base import make_scripted_team
from marl_support.records.hashing import hash_path, hash_values
from marl_support.records.live_objects import to_stored_value
from marl_support.records.run import flatten_config
lazy from marl_support.evaluation.remote_runner import RemoteEnvRunner

SAMPLING_KEYS = ("temperature", "top_p", "top_k")


@dataclass(frozen=True)
class EvaluationPlan:
    settings: EvaluationSettings
    teams: dict[str, EvaluatedTeam]
    """By stage: `team`, and `against` if it is set."""
    seeds: Sequence[int]
    config: dict[str, Any]
    """Everything that the episodes depend on. Stored episodes are kept only while it stays the same."""
    output_directory: Path


def plan_evaluation(invocation: Invocation) -> EvaluationPlan:
    validate_endpoints(invocation.values)
    settings = select_settings(EvaluationSettings, invocation.values)
    names = {"team": settings.team} | ({"against": settings.against} if settings.against else {})
    setups = dict(zip(names, resolve_teams(invocation, list(names.values())), strict=True))
    _reject_unused_settings(invocation, settings, setups["team"])
    config = _describe_setups(settings, setups)
    runner, split = setups["team"].runner, settings.eval.split
    if settings.url:
        remote = RemoteEnvRunner(settings.url, runner)
        config["server"] = server = remote.server_settings
        for setup in setups.values():
            reject_server_mismatch(invocation, setup, settings.url, server)
        config = _adopt_server_settings(config, server)
    seeds = get_held_out_seeds(runner.env, split, settings.eval.episodes)
    if not seeds:
        raise UserError(
            f"eval.split={split}: this environment has no {split} scenarios. A dataset needs "
            f"env.{'eval' if split == 'test' else split}_dataset."
        )
    teams = {}
    for stage, setup in setups.items():
        policies = build_team(setup, settings.step if stage == "team" else None)
        policies |= {role: make_scripted_team(runner.env, "expert")[role] for role in settings.scripted}
        remote_source = remote.run_episodes if settings.url else None
        teams[stage] = EvaluatedTeam(_get_display_name(setup), setup.runner, policies, remote_source)
    default_directory = Path("runs", "evaluate", hash_values(config)[:12])
    return EvaluationPlan(settings, teams, seeds, config, Path(settings.output_dir or default_directory))


def _reject_unused_settings(invocation: Invocation, settings: EvaluationSettings, setup: TeamSetup) -> None:
    roles = setup.runner.env.roles
    if not set(settings.scripted) <= set(roles):
        raise UserError(f"scripted takes any of: {', '.join(roles)}.")
    if settings.step is not None and (setup.run is None or setup.name == UNTRAINED):
        raise UserError(f"step has no effect: team={setup.name} is not a training run.")
    given = invocation.get_given_values()
    for name in (*SAMPLING_KEYS, "api.temperature"):
        if settings.eval.trials == 1 and given.get(name):
            raise UserError(f"{name} has no effect, since one trial is greedy. Set eval.trials=2 or more.")


def _get_display_name(setup: TeamSetup) -> str:
    if setup.name == UNTRAINED and setup.policy:
        return f"{UNTRAINED} {setup.policy.model.name}"
    return setup.name


def _describe_setups(settings: EvaluationSettings, setups: Mapping[str, TeamSetup]) -> dict[str, Any]:
    """The first team's settings stand at the top level, and the second's where they differ."""
    first, *others = map(_describe_setup, setups.values())
    config = first | settings.model_dump(exclude={"output_dir", "trust_code"})
    for other in others:
        known = dict(flatten_config(first))
        config["against_settings"] = {
            n: v for n, v in flatten_config(other) if n not in known or known[n] != v
        }
    # Redaction hides the differences between two URL paths, so their hash tells them apart.
    addresses = [value for name, value in flatten_config(config) if name.endswith("url") and value]
    redacted = redact_secrets(config)
    return redacted if redacted == config else redacted | {"address_hash": hash_values(addresses)[:8]}


def _describe_setup(setup: TeamSetup) -> dict[str, Any]:
    described = to_stored_value(setup.runner_values) | {
        "env_fingerprint": setup.runner.env_fingerprint,
        "input_hashes": setup.runner.input_hashes,
    }
    if setup.policy:
        described |= setup.policy.model_dump(mode="json")
    if setup.run and setup.name != UNTRAINED:
        described["adapters_hash"] = hash_path(setup.run.adapters)
    if setup.api is not None:
        described["api"] = to_stored_value(setup.api)
    return _omit_access_keys(described)


def _omit_access_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    omitted = ACCESS_SETTINGS if "base_url" in values else ()
    return {
        key: _omit_access_keys(value) if isinstance(value, Mapping) else value
        for key, value in values.items()
        if key not in omitted
    }


def _adopt_server_settings(config: Mapping[str, Any], server: Mapping[str, Any]) -> dict[str, Any]:
    """The environment, judge and customer that take effect are the server's."""
    sections = {
        section: {name.partition(".")[2]: v for name, v in server.items() if name.startswith(f"{section}.")}
        for section in ("env", "judge", "customer")
    }
    return {**config, **sections, "env_fingerprint": server.get("env_fingerprint"), "input_hashes": {}}
