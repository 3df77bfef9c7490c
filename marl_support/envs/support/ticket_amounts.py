"""Parse the sums and currencies of a ticket file."""

import math
import re
from collections.abc import Iterable

lazy from price_parser import Price

MAX_AMOUNT = 10**9
CURRENCY_SYMBOLS = frozendict(
    {"₹": "INR", "₨": "INR", "rs": "INR", "rupees": "INR", "$": "USD", "us$": "USD", "€": "EUR", "£": "GBP"}
)

# price-parser drops what it does not understand, such as a minus sign or `lakh`, and reads `Rs.50` as 0.50.
# It therefore gets only a number whose separators were checked here.
_CELL = re.compile(r"(?P<prefix>[^\d]*?[^\d.,]\.?|)(?P<number>\d(?:[\d.,' ]*\d)?)(?P<suffix>[^\d]*)")
_NUMBER = re.compile(
    r"(?:\d+|[1-9]\d{0,2}(?P<group>[.,' ])(?:\d{2,3}(?P=group))*\d{3})(?:(?!(?P=group))(?P<decimal>[.,])\d+)?"
)
_SINGLE_SEPARATOR = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")


def parse_currency(text: str) -> str | None:
    """The ISO code for a code or a symbol, or None if `text` is neither."""
    text = text.strip(" .").casefold()
    return CURRENCY_SYMBOLS.get(text) or (text.upper() if re.fullmatch("[a-z]{3}", text) else None)


def find_decimal_separators(cells: Iterable[object]) -> set[str]:
    """The decimal separators that a column's unambiguous cells use."""
    numbers = (parts["number"] for cell in cells if isinstance(cell, str) and (parts := _split_cell(cell)))
    matches = (_NUMBER.fullmatch(number) for number in numbers if not _SINGLE_SEPARATOR.fullmatch(number))
    return {match["decimal"] for match in matches if match and match["decimal"]}


def _split_cell(cell: str) -> re.Match[str] | None:
    return _CELL.fullmatch(" ".join(cell.replace("\u2019", "'").split()).removesuffix("/-"))


def parse_amount(cell: object, decimal_separators: set[str]) -> tuple[float, str | None]:
    """The sum, and the currency written beside it. `decimal_separators` are those of the cell's column."""
    amount, currency = (
        (cell, None) if isinstance(cell, int | float) else _parse_text(cell, decimal_separators)
    )
    if not (math.isfinite(amount) and 0 < round(amount, 2) < MAX_AMOUNT):
        raise ValueError(f"amount {cell!r} must be above 0 and below {MAX_AMOUNT:,}")
    return round(float(amount), 2), currency


def _parse_text(cell: object, decimal_separators: set[str]) -> tuple[float, str | None]:
    parts = _split_cell(str(cell))
    unit = f"{parts['prefix']} {parts['suffix']}".strip() if parts else ""
    currency = parse_currency(unit)
    if not parts or not (number := _NUMBER.fullmatch(parts["number"])) or (unit and not currency):
        raise ValueError(f"amount {cell!r} must be a positive sum, written like 1499, 1,499.50 or Rs. 1,499")
    decimal_separator = number["decimal"] or ("," if number["group"] == "." else ".")
    if single := _SINGLE_SEPARATOR.fullmatch(number[0]):
        # Sums have two decimals at most, but a column must show that a point can group thousands.
        groups_thousands = decimal_separators == {","} if single[1] == "." else decimal_separators != {","}
        if not groups_thousands:
            raise ValueError(f"amount {cell!r} is ambiguous. Write it with no thousands separator")
        decimal_separator = "," if single[1] == "." else "."
    amount = Price.fromstring(number[0], decimal_separator=decimal_separator).amount_float
    assert amount is not None
    return amount, currency
