"""Identify an environment by its content, so that figures from unlike ones are never combined."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from marl_support.envs.protocol import Environment
from marl_support.records.hashing import hash_path, hash_values
from marl_support.records.live_objects import to_stored_value

FINGERPRINT_LENGTH = 16


def hash_input_files(env: Environment) -> dict[str, str]:
    return {name: hash_path(Path(path)) for name, path in env.input_files.items()}


def compute_env_fingerprint(
    env: Environment, max_turns: int, env_settings: Mapping[str, Any] | None, input_hashes: Mapping[str, str]
) -> str:
    """A hash of the scenarios, rules, turn limit and reward.

    `env_settings` are the constructor's arguments, or None for an instance that the user has built.
    """
    data = env.get_fingerprint_data()
    if data is None:
        settings = vars(env) if env_settings is None else env_settings
        values = {name: value for name, value in settings.items() if f"env.{name}" not in input_hashes}
        values.pop("input_files", None)
        data = [to_stored_value(values, max_items=None), input_hashes]
    return hash_values(data, _hash_user_classes(env), max_turns)[:FINGERPRINT_LENGTH]


def is_built_in(env_class: type) -> bool:
    return env_class.__module__.startswith("marl_support.")


def _hash_user_classes(env: Environment) -> list[str]:
    """The source of the user's own classes, which may override any part of a built-in task."""
    return [
        _hash_source(env_class)
        for env_class in type(env).__mro__
        if issubclass(env_class, Environment) and not is_built_in(env_class)
    ]


def _hash_source(env_class: type) -> str:
    """The class's whole module. A script also holds the training settings, so only its class counts."""
    with suppress(OSError, TypeError):
        module = inspect.getmodule(env_class)
        is_script = module is None or module.__name__ == "__main__"
        return hash_values(env_class.__qualname__, inspect.getsource(env_class if is_script else module))  # type: ignore[arg-type]
    return env_class.__qualname__
