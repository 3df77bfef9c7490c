"""Compose a command's settings from Python keywords, without touching Hydra's global state."""

import copy
import inspect
import pkgutil
from collections.abc import Iterable, Mapping
from functools import cache
from os import PathLike, fspath
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.utils import setup_globals
from hydra.types import RunMode
from omegaconf import DictConfig, ListConfig, OmegaConf, open_dict

from marl_support.config.invocation import Invocation, expand_section, to_dict
from marl_support.config.key_paths import replace_values
from marl_support.config.validation import describe_unknown_setting
from marl_support.errors import UserError
from marl_support.records.run import flatten_config
from marl_support.rollout.stored_config import TARGET_KEY

CONFIG_MODULE = "marl_support.conf"


@cache
def _get_loader() -> ConfigLoaderImpl:
    return ConfigLoaderImpl(create_config_search_path(f"pkg://{CONFIG_MODULE}"))


def load_config(command: str, groups: Mapping[str, str | None]) -> tuple[DictConfig, dict[str, str | None]]:
    """The command's unresolved settings under these choices, and the choice of every group."""
    overrides = tuple(f"{group}={choice}" for group, choice in groups.items() if choice is not None)
    return copy.deepcopy(_compose_groups(command, overrides))


@cache
def _compose_groups(command: str, overrides: tuple[str, ...]) -> tuple[DictConfig, dict[str, str | None]]:
    if not OmegaConf.has_resolver("now"):
        setup_globals()
    cfg = _get_loader().load_configuration(command, list(overrides), RunMode.RUN, from_shell=False)
    choices = {group: choice for group, choice in cfg.hydra.runtime.choices.items() if "/" not in group}
    with open_dict(cfg):
        del cfg["hydra"]
    return cfg, choices


def list_choices(group: str) -> list[str]:
    return _get_loader().get_group_options(group)


@cache
def list_groups(command: str) -> tuple[str, ...]:
    return tuple(load_config(command, {})[1])


def list_setting_names(cfg: DictConfig) -> list[str]:
    return [name for name, _ in flatten_config(OmegaConf.to_container(cfg))]  # type: ignore[arg-type]


def compose(command: str, settings: Mapping[str, Any]) -> Invocation:
    """`settings` holds a group's choice by name, a section as a dict, and single settings by dotted name."""
    groups, changes = _split_keywords(command, {name: _to_plain(value) for name, value in settings.items()})
    cfg, _ = load_config(command, groups)
    for name in changes:
        if name.partition(".")[0] not in set(cfg):  # `in cfg` is false for a required value that is unset.
            raise UserError(describe_unknown_setting(name, [*list_groups(command), *list_setting_names(cfg)]))
    # Only a top-level scalar can be interpolated elsewhere. Other values bypass OmegaConf, which would copy
    # them and expand any ${...} in a user's text.
    with open_dict(cfg):
        for name, value in changes.items():
            if (
                name.count(".") <= 1
                and isinstance(value, int | float | str | None)
                and "${" not in str(value)
            ):
                OmegaConf.update(cfg, name, value, force_add=True)
    return Invocation(command, replace_values(to_dict(cfg), changes), frozenset(changes), groups)


def _to_plain(value: Any) -> Any:
    """A caller's own Hydra program passes `DictConfig` sections."""
    if isinstance(value, DictConfig | ListConfig):
        return OmegaConf.to_container(value, resolve=True)
    if isinstance(value, dict):
        return {key: _to_plain(item) for key, item in value.items()}
    return fspath(value) if isinstance(value, PathLike) else value


def _split_keywords(
    command: str, settings: Mapping[str, Any]
) -> tuple[dict[str, str | None], dict[str, Any]]:
    groups, changes = dict[str, str | None](), dict[str, Any]()
    for name, value in settings.items():
        if name not in list_groups(command):
            changes |= expand_section(name, value)
        elif isinstance(value, str) and value not in list_choices(name):
            raise UserError(f"{name}={value} is unknown. Use one of: {', '.join(list_choices(name))}.")
        elif isinstance(value, str | None):
            groups[name] = value
        else:
            section = dict(value) if isinstance(value, Mapping) else {TARGET_KEY: value}
            if section.get("name") in list_choices(name):
                groups[name] = section.pop("name")
            changes |= expand_section(name, section)
    for group in ("env", "judge", "customer"):
        section = {
            name.split(".")[1]: value for name, value in changes.items() if name.startswith(f"{group}.")
        }
        if section and group in list_groups(command) and group not in groups:
            groups |= _infer_choice(command, group, section)
    return groups, changes


def _infer_choice(command: str, group: str, section: Mapping[str, Any]) -> dict[str, str]:
    """The first choice that has the section's class, or else all its keys. The default needs no entry."""
    default = load_config(command, {})[1][group]
    for choice in sorted(list_choices(group), key=lambda name: name != default):
        candidate = load_config("runner", {group: choice})[0][group]
        if _fits_section(section, candidate.keys(), candidate.get(TARGET_KEY)):
            return {} if choice == default else {group: choice}
    return {}


def _fits_section(section: Mapping[str, Any], keys: Iterable[str], class_path: str | None) -> bool:
    target = section.get(TARGET_KEY)
    if target is None or class_path is None:
        return section.keys() <= set(keys)
    if isinstance(target, str):
        return target == class_path
    return issubclass(target if inspect.isclass(target) else type(target), pkgutil.resolve_name(class_path))
