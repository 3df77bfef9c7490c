"""How `config.yaml` stores a function or object that was passed from Python."""

import numbers
import pkgutil
import re
import reprlib
import sys
from collections.abc import Mapping
from contextlib import suppress
from os import PathLike, fspath
from typing import Any

REPR_PREFIX = "repr:"
MAX_INLINE_ITEMS = 32
"""A longer list, such as a dataset's rows, is stored as a shortened `repr`."""
_SHORT_REPR = reprlib.Repr(maxother=300, maxstring=80)


def to_stored_value(value: Any, max_items: int | None = MAX_INLINE_ITEMS) -> Any:
    """Plain data stays as it is. An object becomes its import path, or its `repr` if it has none."""
    match value:
        case None | bool():
            return value
        case str():
            return str(value)
        case numbers.Integral():
            return int(value)
        case numbers.Real():
            return float(value)
        case PathLike():
            return fspath(value)
        case Mapping():
            return {str(key): to_stored_value(item, max_items) for key, item in value.items()}
        case list() | tuple() if max_items is None or len(value) <= max_items or _has_only_scalars(value):
            return [to_stored_value(item, max_items) for item in value]
    # A memory address would make the same object look different in every process.
    return find_import_path(value) or REPR_PREFIX + re.sub(r" at 0x[0-9a-f]+", "", _SHORT_REPR.repr(value))


def _has_only_scalars(values: list[Any] | tuple[Any, ...]) -> bool:
    return all(isinstance(value, str | numbers.Number) for value in values)


def find_import_path(value: Any) -> str | None:
    """The dotted name under which another process can import this very object."""
    module_name = getattr(value, "__module__", None)
    if module_name in (None, "__main__") or module_name not in sys.modules:
        return None
    names = [name for name, item in vars(sys.modules[module_name]).items() if item is value]
    for name in (getattr(value, "__qualname__", None), *names):
        with suppress(ImportError, AttributeError, ValueError):
            if name and pkgutil.resolve_name(f"{module_name}:{name}") is value:
                return f"{module_name}.{name}"
    return None


def contains_repr(value: Any) -> bool:
    """Whether a stored value stands for an object that cannot be imported."""
    if isinstance(value, Mapping):
        return any(map(contains_repr, value.values()))
    if isinstance(value, list):
        return any(map(contains_repr, value))
    return isinstance(value, str) and value.startswith(REPR_PREFIX)
