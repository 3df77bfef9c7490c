"""Resolve the teams and scenarios of `perturb` and `crossplay`."""

from collections.abc import Sequence
from typing import Any

from marl_support.config.env_factory import normalize_invocation
from marl_support.config.invocation import Invocation
from marl_support.config.teams import TeamSetup, resolve_teams
from marl_support.config.validation import validate_endpoints
from marl_support.errors import UserError
from marl_support.evaluation.episodes import get_held_out_seeds
from marl_support.evaluation.study_settings import ReplaySettings
from marl_support.records.live_objects import to_stored_value
from marl_support.records.run import flatten_config

SAMPLING_KEYS = ("temperature", "top_p", "top_k", "api.temperature")


def plan_replays(
    invocation: Invocation, settings: ReplaySettings, names: Sequence[str]
) -> tuple[list[TeamSetup], Sequence[int]]:
    """The teams, which can all play with the first one's runner, and the scenario seeds."""
    validate_endpoints(invocation.values)
    if given := [name for name in SAMPLING_KEYS if name in invocation.given]:
        raise UserError(f"{given[0]} has no effect, since {invocation.command} plays greedily.")
    first, *others = setups = resolve_teams(normalize_invocation(invocation), names)
    expected = _list_runner_settings(first)
    for other in others:
        actual = _list_runner_settings(other)
        if differing := [name for name in expected | actual if expected.get(name) != actual.get(name)]:
            raise UserError(
                f"{first.name} and {other.name} differ in {differing[0]}, so their roles cannot share an "
                f"episode. Give {differing[0]} to set it for both."
            )
    if not (seeds := get_held_out_seeds(first.runner.env, settings.split, settings.episodes)):
        raise UserError(f"split={settings.split}: this environment has no {settings.split} scenarios.")
    return setups, seeds


def _list_runner_settings(setup: TeamSetup) -> dict[str, Any]:
    """Each run has its own copy of an input file, so the file's hash stands for its path."""
    return dict(flatten_config(to_stored_value(setup.runner_values))) | dict(setup.runner.input_hashes)
