"""Read and replace values in nested settings by dotted name."""

from collections.abc import Mapping
from typing import Any

MISSING = sentinel("MISSING")


def get_value(values: Mapping[str, Any], name: str, default: Any = None) -> Any:
    value: Any = values
    for key in name.split("."):
        if not isinstance(value, Mapping) or key not in value:
            return default
        value = value[key]
    return value


def replace_values(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy with `changes` applied. `MISSING` deletes a key. Values are never copied, as some are live."""
    result = dict(values)
    for name, value in changes.items():
        key, _, rest = name.partition(".")
        if rest:
            section = result.get(key)
            result[key] = replace_values(section if isinstance(section, Mapping) else {}, {rest: value})
        elif value is MISSING:
            result.pop(key, None)
        else:
            result[key] = value
    return result
