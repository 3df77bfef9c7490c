"""Turn settings into typed classes, with one line for each mistake."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from marl_support.errors import UserError
from marl_support.records.run import flatten_config
lazy from marl_support.llm import redact_secrets, validate_endpoint_settings
lazy from marl_support.policies.api import ApiEndpoint

UNSET_VALUE = "???"


def validate_settings[Model: BaseModel](settings_class: type[Model], values: Mapping[str, Any]) -> Model:
    """Validate all of `values`. An unknown key is an error."""
    try:
        return settings_class.model_validate(values)
    except ValidationError as error:
        raise UserError(describe_validation_error(error, dict(flatten_config(values)))) from None


def select_settings[Model: BaseModel](settings_class: type[Model], values: Mapping[str, Any]) -> Model:
    """Validate those keys of `values` that are fields of the class."""
    return validate_settings(
        settings_class, {k: v for k, v in values.items() if k in settings_class.model_fields}
    )


def describe_validation_error(error: ValidationError, known_names: Iterable[str] = ()) -> str:
    """The first error. A union reports one for each of its members, and these are joined."""
    first, *others = error.errors()
    location = [str(part) for part in first["loc"]]
    if first["type"] == "extra_forbidden":
        return describe_unknown_setting(".".join(location), known_names)
    if first["type"] == "missing":
        return f"{'.'.join(location)} is required."
    members = [e for e in others if e["loc"][:-1] == first["loc"][:-1] and e["input"] is first["input"]]
    if members and len(location) > 1:
        location.pop()
    else:
        members = []
    reason = "; or ".join(each["msg"].removeprefix("Value error, ") for each in (first, *members))
    if not location:
        return reason
    name = ".".join(location)
    return f"{name}={redact_secrets({name: first['input']})[name]!s:.200}: {reason}"


def describe_unknown_setting(name: str, known_names: Iterable[str]) -> str:
    similar = difflib.get_close_matches(name, [other for other in known_names if other != name], 1)
    hint = f"Did you mean {similar[0]}?" if similar else "The command's --help lists the settings."
    return f"There is no setting {name}. {hint}"


def reject_unset_values(values: Mapping[str, Any]) -> None:
    if unset := [n for n, value in flatten_config(values) if isinstance(value, str) and value == UNSET_VALUE]:
        raise UserError(f"Give a value for {', '.join(name for name in unset if name.count('.') < 2)}.")


def list_endpoint_sections(values: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """Every section that can describe an OpenAI-compatible endpoint, by dotted name."""
    roles = values.get("roles")
    sections = {name: values.get(name) for name in ("api", "judge", "customer")}
    if isinstance(external := values.get("external"), Mapping):
        sections["external.expert"] = external.get("expert")
    for role, settings in roles.items() if isinstance(roles, Mapping) else ():
        sections[f"roles.{role}.api"] = settings.get("api") if isinstance(settings, Mapping) else None
    return {name: section for name, section in sections.items() if isinstance(section, Mapping)}


def validate_endpoints(values: Mapping[str, Any]) -> None:
    """Unused endpoints are checked too, since they are stored with the run."""
    for name, section in list_endpoint_sections(values).items():
        extra_keys = sorted(section.keys() - {"kind"})
        if name.endswith("api"):
            validate_endpoint_settings(section, name, ApiEndpoint)
        elif section.get("kind", "llm") == "llm":
            validate_endpoint_settings(section, name)
        elif extra_keys:
            raise UserError(
                f"{name}.{extra_keys[0]} has no effect with {name}={section['kind']}. Choose {name}=llm."
            )
