"""Describe what a user's function computes, so that an edit to it changes `env_fingerprint`."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from marl_support.envs import plugins

MAX_DEPTH = 8
_IMMUTABLE = (str, bytes, int, float, tuple, frozenset, frozendict)


def describe_function(function: plugins.UserFunction) -> Any:
    """JSON-serialisable source and bound values of `function`, and of the helpers in its module that it uses.

    Lists and dictionaries count only as arguments and dataclass fields. Elsewhere they tend to be caches.
    """
    module_name = getattr(plugins.unwrap(function), "__module__", None)
    visited: set[int] = set()

    def describe(value: Any, depth: int) -> Any:
        if value is None or isinstance(value, str | int | float):
            return value
        if depth > MAX_DEPTH:
            return None
        if isinstance(value, Mapping):
            return {str(key): describe(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [describe(item, depth + 1) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(repr(describe(item, depth + 1)) for item in value)
        if isinstance(value, partial):
            return describe([value.func, value.args, value.keywords], depth)
        if inspect.ismethod(value):
            return describe([value.__name__, value.__self__], depth)
        if hasattr(value, "pattern"):
            return repr(value.pattern)
        value = inspect.unwrap(value)
        name = str(getattr(value, "__qualname__", type(value).__qualname__))
        if getattr(value, "__module__", None) != module_name or id(value) in visited:
            return name
        visited.add(id(value))
        return [name, describe(_list_members(value), depth + 1)]

    return describe(function, 0)


def _list_members(value: Any) -> list[Any]:
    if isinstance(value, FunctionType):
        codes = list(_walk_code(value.__code__))
        referenced = {name: value.__globals__.get(name) for code in codes for name in code.co_names}
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # the variable has no value yet
                referenced[name] = cell.cell_contents
        return [_get_source(value), value.__defaults__, value.__kwdefaults__, _select_constants(referenced)]
    if isinstance(value, type):
        members = {name: item for name, item in vars(value).items() if name[:2] != "__" or name == "__call__"}
        return [value.__bases__, _select_constants(members)]
    if dataclasses.is_dataclass(value):
        return [type(value), {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}]
    return [type(value), _select_constants(getattr(value, "__dict__", {}))]


def _select_constants(values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in values.items()
        if isinstance(value, _IMMUTABLE) or callable(value) or hasattr(type(value), "pattern")
    }


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


def _get_source(function: FunctionType) -> Any:
    """The source text, or the bytecode of a lambda or of a function that has no file."""
    if function.__name__ != "<lambda>":
        try:
            return inspect.getsource(function)
        except OSError:
            pass
    return [
        [code.co_code.hex(), code.co_names, [c for c in code.co_consts if not isinstance(c, CodeType)]]
        for code in _walk_code(function.__code__)
    ]
