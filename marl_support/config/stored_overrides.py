"""Merge a stored run's settings with those that the user gave. The user's win, and no default does."""

import importlib.util
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from marl_support.config.invocation import Invocation
from marl_support.config.key_paths import MISSING, get_value, replace_values
from marl_support.config.validation import list_endpoint_sections
from marl_support.envs import plugins
from marl_support.errors import UserError
from marl_support.records.live_objects import contains_repr, to_stored_value
from marl_support.records.run import RunFolder, flatten_config

HOST_KEYS = ("base_url", "api_key_env", "extra_headers", "extra_query", "cache_dir")
"""An endpoint's settings that a stored config never chooses."""


def read_training_config(run: RunFolder) -> dict[str, Any]:
    config = run.config()
    if not all(isinstance(config.get(section), Mapping) for section in ("env", "external", "roles", "model")):
        raise UserError(f"{run.path} is not a training run.")
    return config


def take_hosts_from_command(values: Mapping[str, Any], invocation: Invocation) -> dict[str, Any]:
    """Replace each endpoint's address and credentials by the command's own."""
    changes = {}
    for name, section in list_endpoint_sections(values).items():
        for key in HOST_KEYS:
            if key in section:
                changes[f"{name}.{key}"] = get_value(invocation.values, f"{name}.{key}", MISSING)
    return replace_values(values, changes)


def require_objects_again(values: Mapping[str, Any], run: RunFolder) -> None:
    """Reject a setting that is still the `repr` of an object from an earlier process."""
    for name, value in flatten_config(values):
        if contains_repr(value):
            raise UserError(
                f"{run.path} was given {name} as a Python object that has no import path. Pass it again."
            )


def reject_untrusted_code(
    code_settings: Iterable[tuple[str, Any]],
    invocation: Invocation,
    run: RunFolder,
    is_trusted: Callable[[str], bool] = lambda path: False,
) -> None:
    """Stored code runs only with `trust_code=true`, or if the command names the same code itself."""
    if invocation.values.get("trust_code") is True:
        return
    for name, value in code_settings:
        if invocation.is_given(name) or get_value(invocation.values, name, MISSING) == value:
            continue
        if not all(map(is_trusted, _list_strings(value))):
            raise UserError(
                f"{run.path} has {name}={to_stored_value(value)!s:.200}, which names Python code or calls a "
                "model. A stored config starts neither unasked. If you trust the run, add trust_code=true."
            )


def _list_strings(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _list_strings(item)
    elif isinstance(value, str):
        yield value


def is_users_own_code(path: str, run: RunFolder) -> bool:
    """Whether `path` names something defined in the user's project: not in a library, nor inside the run."""

    def is_own_file(filename: str | None) -> bool:
        inside_run = filename is not None and Path(filename).resolve().is_relative_to(run.path.resolve())
        return filename is not None and not inside_run and not plugins.is_library_file(filename)

    parts = path.replace(":", ".").split(".")
    with suppress(ImportError, AttributeError, ValueError):
        # Each package is checked before the next look-up imports it.
        for count in range(1, len(parts)):
            spec = importlib.util.find_spec(".".join(parts[:count]))
            if spec is None or (spec.origin is not None and not is_own_file(spec.origin)):
                return False
            if spec.submodule_search_locations is None:
                module = sys.modules[plugins.unwrap(pkgutil.resolve_name(path)).__module__]
                return is_own_file(getattr(module, "__file__", None))
    return False
