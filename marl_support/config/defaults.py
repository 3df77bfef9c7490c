"""Give Hydra the defaults that the settings classes hold, so that `--help` and overrides know every key."""

import pkgutil
from typing import Any

from hydra.core.config_store import ConfigStore
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

SETTINGS_CLASSES = frozendict(
    train="marl_support.training.settings.TrainSettings",
    evaluate="marl_support.evaluation.settings.EvaluationSettings",
    compare="marl_support.evaluation.study_settings.CompareSettings",
    perturb="marl_support.evaluation.study_settings.PerturbSettings",
    crossplay="marl_support.evaluation.study_settings.CrossPlaySettings",
    runner="marl_support.rollout.settings.RunnerSettings",
    server="marl_support.server.settings.ServerSettings",
    policy="marl_support.engine.settings.PolicySettings",
)
"""A config that lists `class_defaults/NAME` starts from the defaults of this class."""


def get_defaults(settings_class: type[BaseModel]) -> dict[str, Any]:
    """The fields that have a default. Groups supply the others."""
    return {
        name: to_jsonable_python(field.get_default(call_default_factory=True), context="defaults")
        for name, field in settings_class.model_fields.items()
        if not field.is_required()
    }


def register_defaults() -> None:
    for name, path in SETTINGS_CLASSES.items():
        node = get_defaults(pkgutil.resolve_name(path))
        ConfigStore.instance().store(name, node, group="class_defaults", package="_global_")
