"""Match a ticket file's columns to the fields of a ticket."""

import difflib
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

lazy from price_parser.parser import CURRENCY_CODES

from marl_support.envs.support.ticket_amounts import parse_currency
from marl_support.envs.text_files import normalize_name
from marl_support.errors import UserError

REQUIRED_FIELDS = ("text", "category")
FIELDS = (*REQUIRED_FIELDS, "status", "amount", "currency", "age_days")
SYNONYMS = frozendict(
    text=("description", "message", "body", "ticket_description", "ticket_text", "customer_message"),
    category=("type", "intent", "label", "topic", "ticket_type", "issue_type"),
    amount=("sum", "total", "price", "value", "cost", "amt"),
    currency=("ccy",),
    age_days=("age", "days"),
)
"""A required field that has no column takes its only synonym. Other synonyms are only reported."""

type ColumnMap = Mapping[str, str | None]

_UNIT = re.compile(r"(?P<name>.+?)(?:_?[(\[]_?(?:in_)?|_in_|_)(?P<unit>[^_()\[\]]+)_?[)\]]?")


class Columns(NamedTuple):
    by_field: dict[str, str]
    currency: str | None
    """The currency in the name of the amount column."""
    notices: list[str]


def validate_column_map(column_map: object) -> dict[str, str | None]:
    if not isinstance(column_map, Mapping):
        raise UserError("env.column_map must be a mapping, such as {text:Description,category:Type}.")
    for field in column_map:
        if normalize_name(field) not in FIELDS:
            raise UserError(
                f"env.column_map.{field} is not one of {', '.join(FIELDS)}. "
                "The file's column is the value: {text:Description}."
            )
    return {normalize_name(field): None if name is None else str(name) for field, name in column_map.items()}


def is_header(cells: Sequence[str], column_map: ColumnMap) -> bool:
    names = set(map(normalize_name, cells))
    return all(
        not names.isdisjoint((normalize_name(column_map.get(field) or field), field, *SYNONYMS[field]))
        for field in REQUIRED_FIELDS
    )


def match_columns(file: str, columns: Sequence[str], column_map: ColumnMap) -> Columns:
    """A field that `column_map` sets to None is not read."""
    available = f"Its columns are: {', '.join(map(repr, columns)) or 'none'}"[:400]
    claimed = {normalize_name(name) for name in column_map.values() if name}
    unclaimed = [column for column in columns if normalize_name(column) not in claimed]
    by_field, notices = {}, []
    for field in FIELDS:
        if name := column_map.get(field):
            candidates = [column for column in columns if _get_base_name(column) == normalize_name(name)]
            if not candidates:
                raise UserError(f"{file} has no column for env.column_map.{field}={name}. {available}.")
        else:
            candidates = [c for c in unclaimed if _get_field(c) == field and field not in column_map]
        if not candidates and field in REQUIRED_FIELDS:
            candidates = [column for column in unclaimed if _get_base_name(column) in SYNONYMS[field]]
            if not candidates:
                raise UserError(
                    f"{file} has no {field} column. Set env.column_map={{{field}:NAME}}. {available}."
                )
            notices.append(f"the {field} is read from the column {candidates[0]!r}")
        if len(candidates) > 1:
            raise UserError(
                f"{file}: the {field} could be {' or '.join(map(repr, candidates))}. "
                f"Rename one, or set env.column_map={{{field}:NAME}}."
            )
        if candidates:
            by_field[field] = candidates[0]
    notices += [
        f"the column {column!r} is not used. To read it, set env.column_map={{{field}:'{column}'}}"
        for field in FIELDS
        for column in columns
        if field not in (*by_field, *column_map)
        and column not in by_field.values()
        and _resembles(column, field)
    ]
    return Columns(by_field, _get_amount_currency(by_field.get("amount", "")), notices)


def _get_base_name(column: str) -> str:
    """The normalised name, without the suffix that the table reader gives to a repeated column."""
    return re.sub(r"\.\d+$", "", normalize_name(column))


def _get_field(column: str) -> str:
    name = _get_base_name(column)
    if (parts := _UNIT.fullmatch(name)) and (
        (parts["name"] == "amount" and _get_amount_currency(column))
        or (parts["name"], parts["unit"]) == ("age", "days")
    ):
        return "amount" if parts["name"] == "amount" else "age_days"
    return "age_days" if name == "agedays" else name


def _get_amount_currency(column: str) -> str | None:
    """The unit in a name such as `Amount (INR)`. It must be a real code, which `amount_due` is not."""
    parts = _UNIT.fullmatch(_get_base_name(column))
    code = parse_currency(parts["unit"]) if parts else None
    return code if code in CURRENCY_CODES else None


def _resembles(column: str, field: str) -> bool:
    name = normalize_name(column)
    has_keyword = not {field, *SYNONYMS.get(field, ())}.isdisjoint(re.split(r"[\W_]+", name))
    return has_keyword or field in name or bool(difflib.get_close_matches(name, [field], cutoff=0.8))
