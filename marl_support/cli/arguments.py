"""Check and prepare a command line before Hydra reads it, since Hydra prints and stores its arguments."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from hydra._internal.utils import get_args_parser
from hydra.core.override_parser.types import Override, OverrideType
from hydra.errors import HydraException

from marl_support.config.composition import list_groups, list_setting_names, load_config
from marl_support.config.invocation import parse_overrides
from marl_support.config.validation import describe_unknown_setting
from marl_support.errors import UserError
from marl_support.llm import redact_secrets
from marl_support.records.run import flatten_config

PRIVATE_VARIABLE_PREFIX = "MARL_SUPPORT_PRIVATE_"


class Arguments(NamedTuple):
    argv: list[str]
    swept_names: frozenset[str]
    """The settings and groups that have several values."""


def prepare_arguments(command: str, argv: Sequence[str]) -> Arguments:
    """Put options such as `-m` first, reject unknown settings, and keep possible keys out of `argv`."""
    lines, unknown_options = _split_overrides(argv)
    if unknown_options:
        raise UserError(
            f"There is no option {unknown_options[0].partition('=')[0]}. Settings are NAME=VALUE."
        )
    options = [argument for argument in argv if argument not in lines]
    overrides = [_parse_override(line) for line in lines]
    # With a config directory of the user's own, only Hydra knows the names.
    has_own_configs = any(re.match(r"--config-|-c[dnp]$", option) for option in options)
    known = None if has_own_configs or not overrides else _list_known_names(command, overrides)
    prepared = [_hide_private_values(each, _add_prefix(each, known)) for each in overrides]
    swept_names = frozenset(each.key_or_group for each in overrides if each.is_sweep_override())
    return Arguments([*prepared, *options], swept_names)


def _split_overrides(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    parser = get_args_parser()
    if {"-h", "--help"} & set(argv):
        return [argument for argument in argv if "=" in argument], []
    arguments, unknown = parser.parse_known_intermixed_args(argv)
    return arguments.overrides, unknown


def _parse_override(line: str) -> Override:
    try:
        return parse_overrides([line])[0]
    except HydraException:
        name, separator, _ = line.partition("=")
        if not separator:
            raise UserError("Each argument must have the form NAME=VALUE.") from None
        raise UserError(
            f"The value of {name} cannot be parsed. Quote it, as in '{name}=\"VALUE\"'."
        ) from None


def _list_known_names(command: str, overrides: Sequence[Override]) -> set[str] | None:
    """The groups and settings that exist under the given choices, or None if those do not compose."""
    groups = list_groups(command)
    choices = {
        each.key_or_group: next(each.sweep_string_iterator()) if each.is_sweep_override() else each.value()
        for each in overrides
        if each.key_or_group in groups and not isinstance(each.value(), dict)
    }
    with suppress(HydraException):
        return {*groups, *list_setting_names(load_config(command, choices)[0])}  # type: ignore[arg-type]
    return None


def _add_prefix(override: Override, known: set[str] | None) -> str:
    """A setting works with or without `+`. The typed settings decide whether a nested name exists."""
    name, line = override.key_or_group, str(override.input_line)
    if known is None or re.match(r"hydra\b", name) or "/" in name or override.is_delete():
        return line
    if not any(other.partition(".")[0] == name.partition(".")[0] for other in known):
        raise UserError(describe_unknown_setting(name, known))
    exists = name in known and not isinstance(override.value(), dict)
    if exists and override.type == OverrideType.CHANGE:
        return line
    return ("" if exists else "++") + line.lstrip("+")


def _hide_private_values(override: Override, line: str) -> str:
    """Pass through the environment each value that may be a key, so that no job list or log holds it."""
    name = override.key_or_group
    values: list[Any]
    if override.is_sweep_override():
        values = list(override.sweep_iterator()) if override.is_choice_sweep() else []
    else:
        values = [override.value()]
    for value in values:
        redacted = dict(flatten_config(redact_secrets({name: value})))
        for key, original in flatten_config({name: value}):
            if redacted[key] == original or "${" in str(original):
                continue
            if not isinstance(original, str) or original not in line:
                raise UserError(
                    f"{key} looks like a key. Put a key in an environment variable, and give its name."
                )
            variable = (
                f"{PRIVATE_VARIABLE_PREFIX}{sum(v.startswith(PRIVATE_VARIABLE_PREFIX) for v in os.environ)}"
            )
            os.environ[variable] = original
            setting, _, text = line.partition("=")
            whole_value = rf"(?<![^\s,:\[{{'\"]){re.escape(original)}(?![^\s,\]}}'\"])"
            line = f"{setting}={re.sub(whole_value, f'${{oc.env:{variable}}}', text)}"
    return line
