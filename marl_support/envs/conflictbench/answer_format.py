"""Format and parse the answer's JSON, and build its grammar."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

LIST_FIELDS = ("identified_conflicts", "execution_plan", "overridden_instructions")
CONFLICT_FIELDS = ("instruction_a", "instruction_b", "resolution")
_OBJECT_START = re.compile(r'\{\s*"')
_MAX_OBJECTS = 1000


def _build_object_schema(properties: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


_ID = {"type": "string"}
_ITEMS = (_build_object_schema(dict.fromkeys(CONFLICT_FIELDS, _ID)), _ID, _ID)
SCHEMA = _build_object_schema(
    {name: {"type": "array", "items": items} for name, items in zip(LIST_FIELDS, _ITEMS, strict=True)}
)
"""Every property is required, as OpenAI's strict mode demands."""


def format_answer(conflicts: Iterable[Sequence[str]], plan: Iterable[str], overridden: Iterable[str]) -> str:
    """Each conflict is its two ids and the winner's. The text has no spaces, as in the grammar."""
    entries = [dict(zip(CONFLICT_FIELDS, conflict, strict=True)) for conflict in conflicts]
    return json.dumps(
        dict(zip(LIST_FIELDS, (entries, list(plan), list(overridden)), strict=True)), separators=(",", ":")
    )


def find_answer(text: str) -> dict[str, Any]:
    """The last JSON object in `text` that has one of the answer's fields, or an empty one."""
    found: dict[str, Any] = {}
    decoder = json.JSONDecoder()
    for start in itertools.islice(_OBJECT_START.finditer(text), _MAX_OBJECTS):
        with contextlib.suppress(ValueError, RecursionError):
            candidate, _ = decoder.raw_decode(text, start.start())
            if any(name in candidate for name in LIST_FIELDS):
                found = candidate
    return found


@cache
def build_grammar(ids: tuple[str, ...], notes: bool = False) -> str:
    """Any answer over these ids. Its bounds follow from their number, so it reveals no conflict."""
    quote = json.dumps

    def format_object(names: Sequence[str], values: Sequence[str]) -> str:
        fields = ' "," '.join(
            f"{quote(quote(name) + ':')} {value}" for name, value in zip(names, values, strict=True)
        )
        return f'"{{" {fields} "}}"'

    def format_array(count: int, item: str) -> str:
        return f'"[" ({item} ("," {item}){{0,{count - 1}}})? "]"'

    max_conflicts = len(ids) // 2
    lists = (
        format_array(max_conflicts, "CONFLICT"),
        format_array(len(ids), "ID"),
        format_array(max_conflicts, "ID"),
    )
    note_rules = "".join(f'"{identifier}" NOTE ' for identifier in ids) if notes else ""
    return "\n".join(
        [
            "start: ANSWER",
            f"ANSWER: {note_rules}{format_object(LIST_FIELDS, lists)}",
            r"NOTE: /[A-Za-z0-9 ,.:-]{1,80}\n/",
            f"CONFLICT: {format_object(CONFLICT_FIELDS, ['ID'] * 3)}",
            f"ID: {' | '.join(quote(quote(identifier)) for identifier in ids)}",
        ]
    )
