"""Recognise this package's own environments in a stored config, without importing anything else."""

import pkgutil
from contextlib import suppress
from typing import Any

from marl_support.envs.protocol import Environment


def find_built_in_env(target: Any) -> type[Environment] | None:
    """The class that `target` names, if it is an environment of this package."""
    if isinstance(target, str) and target.startswith("marl_support.envs."):
        with suppress(ImportError, AttributeError, ValueError):
            found = pkgutil.resolve_name(target)
            if isinstance(found, type) and issubclass(found, Environment):
                return found
    return None
