"""Resolve each role's settings and adapter for a training run."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from marl_support.errors import UserError
from marl_support.policies.settings import SHARED_ADAPTER, RoleSettings
from marl_support.records.run import RunFolder
from marl_support.training.settings import TrainSettings


def resolve_roles(settings: TrainSettings, names: Sequence[str]) -> dict[str, RoleSettings]:
    """Each role's settings. With `init_from`, a role that names no adapter takes that run's."""
    roles = {name: settings.get_role(name) for name in names}
    if settings.init_from is None:
        return roles
    source = RunFolder(settings.init_from)
    if not source.adapters.is_dir():
        raise UserError(f"init_from={source.path} has no adapters/. Give the directory of a training run.")
    summary, config = source.summary(), source.config()
    for name, role in roles.items():
        if role.adapter or role.kind not in ("trained", "frozen"):
            continue
        adapter = source.adapters / summary.adapters.get(name, name)
        if not adapter.is_dir():
            raise UserError(
                f"init_from={source.path} has no adapter for {name}. "
                f"Set roles.{name}.adapter or roles.{name}.kind=scripted."
            )
        stored_model = config["roles"].get(name, {}).get("model") or config["model"]["name"]
        if stored_model != (role.model or settings.model.name):
            raise UserError(
                f"init_from={source.path} trained {name} on the model {stored_model}, "
                f"not on {role.model or settings.model.name}. Use the same model."
            )
        roles[name] = role.model_copy(update={"adapter": str(adapter)})
    return roles


def list_trained_roles(roles: Mapping[str, RoleSettings]) -> list[str]:
    return [name for name, role in roles.items() if role.kind == "trained"]


def list_warm_start_roles(settings: TrainSettings, roles: Mapping[str, RoleSettings]) -> list[str]:
    """A loaded adapter is trained already, so it skips the warm start unless that is asked for."""
    warm_start = settings.warm_start
    includes_loaded = warm_start.train_loaded_adapters or warm_start.dataset is not None
    return [
        name
        for name in list_trained_roles(roles)
        if warm_start.steps and (includes_loaded or not roles[name].adapter)
    ]


def get_adapter_names(settings: TrainSettings, roles: Mapping[str, RoleSettings]) -> dict[str, str]:
    """The adapter of each role that does not use its own name."""
    return dict.fromkeys(list_trained_roles(roles), SHARED_ADAPTER) if settings.lineup.shares_adapter else {}


def get_adapter_files(roles: Mapping[str, RoleSettings]) -> dict[str, Path]:
    """The directory of each loaded adapter, by setting name."""
    return {f"roles.{name}.adapter": Path(role.adapter) for name, role in roles.items() if role.adapter}
