"""The rows of a ticket file, with typed fields and no knowledge of a domain."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from marl_support.envs.support.ticket_amounts import find_decimal_separators, parse_amount, parse_currency
from marl_support.envs.support.ticket_columns import ColumnMap, is_header, match_columns, validate_column_map
from marl_support.envs.tables import DELIMITERS, Row, read_table
from marl_support.envs.text_files import normalize_name
from marl_support.errors import UserError

log = logging.getLogger(__name__)

MAX_MEGABYTES = 50
MAX_TEXT_LENGTH = 2000
MISSING_VALUES = frozenset({"-", "\u2013", "\u2014", "n/a", "#n/a", "na", "nan", "null", "none"})
MAX_LISTED = 5

_DAYS = re.compile(r"(\d{1,5})(?:[.,]0+)?(?: ?days?)?", re.IGNORECASE)
_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\u2060\ufeff"))


class TicketRow(NamedTuple):
    location: str
    text: str
    category: str
    """Normalised, and one of the known categories."""
    status: str | None
    amount: float | None
    currency: str | None
    age_days: int | None


def read_ticket_rows(
    file: str, column_map: ColumnMap, categories: Collection[str], statuses: Collection[str]
) -> list[TicketRow]:
    """The rows that have text and one of `categories`. Whatever is skipped or not used is logged.

    `categories` and `statuses` are normalised names.
    """
    column_map = validate_column_map(column_map)
    table = read_table(file, "env.tickets", MAX_MEGABYTES, partial(is_header, column_map=column_map))
    by_field, column_currency, notices = match_columns(file, table.columns, column_map)
    if table.is_text:
        for row in table.rows:
            _check_quotes(row, by_field["text"], categories)
    rows = [Row(row.location, _select_fields(row, by_field)) for row in table.rows]
    kept, skip_reasons = _skip_rows(rows, categories)
    if not kept:
        raise UserError(f"{file} has no usable row{''.join(f'; {reason}' for reason in skip_reasons)}.")
    if skip_reasons:
        notices.append(f"skipped {len(rows) - len(kept):,} of {len(rows):,} rows: {'; '.join(skip_reasons)}")
    given_statuses = [str(row.values["status"]) for row in kept if "status" in row.values]
    # A helpdesk's own Status column holds workflow states, such as Open and Closed.
    is_workflow = "status" not in column_map and set(statuses).isdisjoint(map(normalize_name, given_statuses))
    if given_statuses and is_workflow:
        notices.append(
            f"the column {by_field['status']!r} is not used, since none of its values, "
            f"such as {given_statuses[0]!r}, is a status that a look-up can find"
        )
        for row in kept:
            row.values.pop("status", None)
    decimal_separators = find_decimal_separators(row.values.get("amount") for row in rows)
    tickets = []
    for row in kept:
        try:
            tickets.append(_parse_row(row, column_currency, decimal_separators))
        except ValueError as error:
            raise UserError(f"{row.location}: {error}.") from None
    for notice in notices:
        log.warning("%s: %s.", file, notice)
    return tickets


def _check_quotes(row: Row, text_column: str, categories: Collection[str]) -> None:
    """A stray quote joins the following rows to one cell, which then holds its own row's category."""
    first_line, is_multiline, _ = row.values[text_column].partition("\n")
    for delimiter in DELIMITERS if is_multiline else ():
        cells = first_line.split(delimiter)[1:]
        if any(cell == cell.lstrip() and normalize_name(cell) in categories for cell in cells):
            raise UserError(
                f"{row.location}: a quote that opens here spans several rows. Remove or double it."
            )


def _select_fields(row: Row, by_field: Mapping[str, str]) -> dict[str, Any]:
    """The fields that are not blank."""
    fields = {}
    for field, column in by_field.items():
        value = row.values.get(column)
        if isinstance(value, list | dict | bool):
            raise UserError(f"{row.location}: {column} must be text or a number.")
        if value is None or value != value:  # NaN
            continue
        if not isinstance(value, int | float) or field != "amount":
            value = " ".join(unicodedata.normalize("NFC", str(value)).translate(_INVISIBLE).split())
            if not value or (value.casefold() in MISSING_VALUES and field != "category"):
                continue
        fields[field] = value
    return fields


def _skip_rows(rows: Sequence[Row], categories: Collection[str]) -> tuple[list[Row], list[str]]:
    kept, empty_count, unmapped = [], 0, list[str]()
    for row in rows:
        if "text" not in row.values:
            empty_count += 1
        elif normalize_name(category := row.values.get("category", "")) in categories:
            kept.append(row)
        else:
            unmapped.append(category)
    reasons = [f"{empty_count:,} with no text"] if empty_count else []
    if names := Counter(unmapped).most_common():
        listed = ", ".join(f"{name!r:.60} ({count:,})" for name, count in names[:MAX_LISTED])
        more = f" and {len(names) - MAX_LISTED} more" if len(names) > MAX_LISTED else ""
        reasons.append(f"{len(unmapped):,} with a category that env.category_map lacks: {listed}{more}")
    return kept, reasons


def _parse_row(row: Row, column_currency: str | None, decimal_separators: set[str]) -> TicketRow:
    fields = row.values
    if len(fields["text"]) > MAX_TEXT_LENGTH:
        raise ValueError(f"the text has {len(fields['text'])} characters; the limit is {MAX_TEXT_LENGTH}")
    amount = cell_currency = currency = age_days = None
    if "amount" in fields:
        amount, cell_currency = parse_amount(fields["amount"], decimal_separators)
    if "currency" in fields and not (currency := parse_currency(fields["currency"])):
        raise ValueError(f"currency {fields['currency']!r} must be a three-letter code, such as INR")
    currency = currency or (column_currency if amount else None)
    # Many currencies are written with a dollar sign.
    if (
        currency
        and cell_currency not in (None, currency)
        and not (currency[2] == "D" and "$" in fields["amount"])
    ):
        raise ValueError(f"amount {fields['amount']!r} is not in the row's currency, {currency}")
    if "age_days" in fields:
        if not (days := _DAYS.fullmatch(fields["age_days"])):
            raise ValueError(f"age_days {fields['age_days']!r} must be a whole number of days")
        age_days = int(days[1])
    category, status = normalize_name(fields["category"]), fields.get("status")
    return TicketRow(
        row.location, fields["text"], category, status, amount, currency or cell_currency, age_days
    )
