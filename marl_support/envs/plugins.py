"""Load, inspect and call the functions that a user supplies."""

import inspect
import pkgutil
import sysconfig
import traceback
from annotationlib import Format
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from marl_support.errors import CallFailed, UserError

type UserFunction = Callable[..., Any]
type Parameters = Mapping[str, inspect.Parameter]

_LIBRARY_DIRECTORIES = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1])
_PACKAGE_DIRECTORY_NAMES = frozenset({"site-packages", "dist-packages"})


def load(source: str | UserFunction, setting: str) -> UserFunction:
    """Return `source` if it is callable, or else import the callable that it names."""
    function: object = source
    if isinstance(source, str):
        try:
            function = pkgutil.resolve_name(source)
        except (Exception, SystemExit) as error:
            frames = _list_user_frames(error)
            location = _format_location(frames[-1]) if frames else ""
            raise UserError(
                f"{setting}={source} cannot be imported: {error!r}{location}. "
                "Give module.function, from the working directory or an installed package."
            ) from error
    if not callable(function):
        raise UserError(f"{setting}={source!s:.80} is not a function. Give module.function.")
    return function


def unwrap(function: UserFunction) -> UserFunction:
    """The function or callable object inside any partials and decorators."""
    function = inspect.unwrap(function)
    return unwrap(function.func) if isinstance(function, partial) else function


def get_qualified_name(function: UserFunction) -> str:
    function = unwrap(function)
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{getattr(named, '__module__', None) or 'builtins'}.{named.__qualname__}"


def is_async(function: UserFunction) -> bool:
    """Whether calling `function`, which may be a partial or a callable object, returns a coroutine."""
    return any(map(inspect.iscoroutinefunction, (function, unwrap(function), unwrap(function).__call__)))  # type: ignore[operator]


def get_parameters(function: UserFunction) -> Parameters:
    """The parameters that are still unbound. This is not cached, since `function` may be unhashable."""
    try:
        signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    except ValueError as error:
        raise UserError(f"{get_qualified_name(function)} has no signature. Wrap it in a function.") from error
    bound = function.keywords if isinstance(function, partial) else {}
    return {name: parameter for name, parameter in signature.parameters.items() if name not in bound}


def select_arguments(
    function: UserFunction, offered: Mapping[str, Any], parameters: Parameters | None = None
) -> dict[str, Any]:
    """The `offered` keyword arguments that `function` declares, or all of them if it takes `**kwargs`.

    Pass `parameters`, the result of `get_parameters`, to avoid inspecting the function on every call.
    """
    if parameters is None:
        parameters = get_parameters(function)
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return {name: value for name, value in offered.items() if name in parameters}
    bound = function.keywords if isinstance(function, partial) else {}
    return {name: value for name, value in offered.items() if name not in bound}


@contextmanager
def wrap_user_errors(function: UserFunction) -> Iterator[None]:
    """Turn an exception or `sys.exit` into a `UserError` with the function's name, file and line."""
    try:
        yield
    except UserError, CallFailed:
        raise
    except (Exception, SystemExit) as error:
        frames = _list_user_frames(error, function)
        event = f"called sys.exit({error.code!r})" if isinstance(error, SystemExit) else f"raised {error!r}"
        location = _format_location(frames[-1]) if frames else ""
        raise UserError(f"{get_qualified_name(function)} {event}{location}.") from error


def _list_user_frames(
    error: BaseException, function: UserFunction | None = None
) -> list[traceback.FrameSummary]:
    """The frames outside libraries, and those in `function`'s own file, which may be installed as one."""
    inner = None if function is None else unwrap(function)
    code = getattr(inner, "__code__", None) or getattr(type(inner).__call__, "__code__", None)
    own_file = code and code.co_filename
    # The first frames are this module's and the caller's.
    frames = traceback.extract_tb(error.__traceback__)[1 if function is None else 2 :]
    return [frame for frame in frames if frame.filename == own_file or not is_library_file(frame.filename)]


def is_library_file(filename: str) -> bool:
    path = Path(filename)
    return (
        filename.startswith("<")
        or not _PACKAGE_DIRECTORY_NAMES.isdisjoint(path.parts)
        or any(map(path.is_relative_to, _LIBRARY_DIRECTORIES))
    )


def _format_location(frame: traceback.FrameSummary) -> str:
    return f" ({frame.filename}, line {frame.lineno})"
