"""Reject what a stock trainer cannot do, in one message and before any model loads."""

import os
from collections.abc import Mapping, Sequence
from importlib.util import find_spec

from marl_support.errors import UserError
from marl_support.policies.settings import RoleSettings
from marl_support.training.settings import TrainSettings


def list_trained_role_settings(settings: TrainSettings, roles: Sequence[str]) -> list[RoleSettings]:
    return [role for role in map(settings.get_role, roles) if role.kind == "trained"]


def validate_requirements(
    settings: TrainSettings, roles: Sequence[str], requirements: Mapping[str, bool]
) -> None:
    """`requirements` says of each of the backend's own requirements whether it is met."""
    name, trained = settings.backend.name, list_trained_role_settings(settings, roles)
    common = {
        "a built-in algorithm with no arguments": not (
            settings.algorithm.target or settings.algorithm.model_extra
        ),
        "one adapter for each role, all learning together": settings.lineup.name == "joint",
        "merge_decisions=false": not settings.merge_decisions,
        "credit=team": settings.credit == "team",
        "rl_tokens=null": not settings.rl_tokens,
        "entropy_coef=0": not settings.entropy_coef,
        "resume=false, as its optimiser is not in the checkpoint": not settings.resume,
        "a launcher other than submitit, whose requeued jobs resume": "SUBMITIT_EXECUTOR" not in os.environ,
        "every role to learn throughout (no roles.ROLE.trains)": all(
            role.trains == (0, 1) for role in trained
        ),
        "no roles.ROLE.learning_rate or roles.ROLE.temperature for a trained role": not any(
            role.learning_rate or role.temperature for role in trained
        ),
        "a single process": int(os.environ.get("WORLD_SIZE", "1")) == 1,
    }
    if unmet := [requirement for requirement, met in {**requirements, **common}.items() if not met]:
        raise UserError(f"backend={name} needs {'; '.join(unmet)}. backend=native has no such limit.")
    if find_spec(name) is None:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
