"""Read the rows of a JSON, JSON Lines, delimited-text, Excel or Parquet file, each with its location."""

import csv
import io
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
lazy import datasets
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq
lazy import python_calamine

from marl_support.envs.text_files import normalize_name, read_bytes, read_text
from marl_support.errors import UserError

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
DELIMITERS = ",;\t|"
MAX_HEADER_LINE = 20

type HeaderTest = Callable[[Sequence[str]], bool]


class Row(NamedTuple):
    location: str
    """For error messages, such as `rows.csv, line 3`."""
    values: dict[str, Any]


class Table(NamedTuple):
    columns: list[str]
    rows: list[Row]
    is_text: bool = False
    """Whether the format has no types, so that every value is a string."""


def read_table(file: str | Path, setting: str, max_megabytes: int, is_header: HeaderTest) -> Table:
    """Read the format that the suffix names, or else delimited text.

    The header is the first row whose cells satisfy `is_header`, or else the top row of the table.
    """
    suffix = Path(file).suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        return _read_workbook(file, read_bytes(file, setting, max_megabytes), is_header)
    if suffix == ".parquet":
        return _read_parquet(file, read_bytes(file, setting, max_megabytes))
    text = read_text(file, setting, max_megabytes)
    if suffix in JSON_SUFFIXES or text.lstrip().startswith("{"):
        return make_table(_read_json(file, text))
    return _read_delimited(file, io.StringIO(text).readlines(), is_header)


def make_table(rows: Iterable[Row]) -> Table:
    rows = list(rows)
    return Table(list(dict.fromkeys(name for row in rows for name in row.values)), rows)


def number_rows(source: object, records: Iterable[Any]) -> Iterator[Row]:
    for number, record in enumerate(records, start=1):
        if not isinstance(record, dict):
            raise UserError(f"{source}, row {number}: expected a mapping of columns, got {record!r:.60}.")
        yield Row(f"{source}, row {number}", record)


def _read_json(file: object, text: str) -> Iterator[Row]:
    """An array of objects, one object that holds such an array, or one object per line."""
    first_line = text.strip().partition("\n")[0].strip()
    if first_line.startswith("[") or first_line == "{":
        try:
            document = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{file} is not valid JSON: {error}.") from None
        if isinstance(document, dict):
            arrays = [value for value in document.values() if isinstance(value, list)]
            if len(arrays) != 1:
                raise UserError(f"{file} must hold one array of objects, or one object per line.")
            document = arrays[0]
        yield from number_rows(file, document)
        return
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            if line.strip():
                yield Row(f"{file}, line {number}", msgspec.json.decode(line, type=dict))
        except (msgspec.DecodeError, RecursionError) as error:
            raise UserError(f"{file}, line {number}: {error}. Each line must be one JSON object.") from None


def _read_parquet(file: object, data: bytes) -> Table:
    try:
        # `load_dataset` would copy the file into the user's cache.
        return make_table(number_rows(file, datasets.Dataset(pq.read_table(pa.BufferReader(data)))))
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{file} is not a readable Parquet file: {error!r:.200}.") from None


def _read_workbook(file: object, data: bytes, is_header: HeaderTest) -> Table:
    """Read the one visible sheet that has the header."""
    try:
        workbook = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = {
            sheet.name: workbook.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            for sheet in workbook.sheets_metadata
            if sheet.visible == python_calamine.SheetVisibleEnum.Visible
        }
    except python_calamine.CalamineError as error:
        raise UserError(f"{file} is not a readable workbook: {error}.") from None
    headers = [
        (name, index, [str(cell) for cell in cells])
        for name, rows in sheets.items()
        for index, cells in enumerate(rows[:MAX_HEADER_LINE])
    ]
    if len(matching := dict.fromkeys(name for name, _, cells in headers if is_header(cells))) > 1:
        raise UserError(f"{file} has rows on several sheets: {', '.join(matching)}. Keep or show only one.")
    if not headers:
        return Table([], [])
    name, header_index, columns = _select_header(headers, is_header)
    records = (
        (f"{file}, sheet {name}, row {number}", [_convert_whole_float(cell) for cell in cells])
        for number, cells in enumerate(sheets[name][header_index + 1 :], start=header_index + 2)
    )
    return _join_header(columns, records)


def _convert_whole_float(cell: object) -> object:
    """Excel stores every number as a float."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _select_header[Key](
    candidates: Sequence[tuple[Key, int, list[str]]], is_header: HeaderTest
) -> tuple[Key, int, list[str]]:
    def count_names(candidate: tuple[Key, int, list[str]]) -> int:
        return sum(bool(cell.strip()) for cell in candidate[2])

    if matching := [candidate for candidate in candidates if is_header(candidate[2])]:
        return max((each for each in matching if each[1] == matching[0][1]), key=count_names)
    return max(candidates, key=count_names)


def _read_delimited(file: object, lines: list[str], is_header: HeaderTest) -> Table:
    if not lines:
        return Table([], [])
    headers = [
        (delimiter, index, next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), []))
        for (index, line), delimiter in itertools.product(enumerate(lines[:MAX_HEADER_LINE]), DELIMITERS)
    ]
    if not any(is_header(cells) for _, _, cells in headers):
        # A data row with unquoted delimiters in its text must not pass for a wider header.
        first_index = next((index for _, index, cells in headers if any(map(str.strip, cells))), 0)
        headers = [header for header in headers if header[1] == first_index]
    delimiter, header_index, columns = _select_header(headers, is_header)
    records = _split_records(file, lines, header_index + 1, delimiter, len(columns))
    return _join_header(columns, records)._replace(is_text=True)


def _split_records(
    file: object, lines: list[str], start: int, delimiter: str, column_count: int
) -> Iterator[tuple[str, list[str]]]:
    def is_complete_tab_row(line: str) -> bool:
        return delimiter == "\t" and line.count("\t") + 1 == column_count > 1

    while start < len(lines):
        location = f"{file}, line {start + 1}"
        remaining = map(lines.__getitem__, range(start, len(lines)))
        reader = csv.reader(remaining, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells, line_count = next(reader), reader.line_num
        except csv.Error as error:
            if not is_complete_tab_row(lines[start]):
                raise UserError(f"{location}: {error}. Check this row's quotes.") from None
            cells, line_count = None, 1
        # Many programs write tab-separated files without quoting, so a quote there can be part of the text.
        spanned = lines[start : start + line_count]
        if cells is None or (line_count > 1 and is_complete_tab_row(spanned[0]) and "\t" in spanned[-1]):
            cells, line_count = lines[start].removesuffix("\n").split("\t"), 1
        yield location, cells
        start += line_count


def _join_header(columns: Sequence[str], records: Iterable[tuple[str, Sequence[Any]]]) -> Table:
    """Pair cells with column names. Blank rows, unnamed columns and repeats of the header are dropped."""
    columns = [name.strip() for name in columns]
    # As in pandas, a repeated name becomes `name.1`.
    names = [
        f"{name}.{count}" if name and (count := columns[:index].count(name)) else name
        for index, name in enumerate(columns)
    ]
    normalized_header = list(map(normalize_name, columns))
    rows = []
    for location, cells in records:
        if any(str(cell).strip() for cell in cells[len(names) :]):
            raise UserError(
                f"{location}: {len(cells)} cells under {len(names)} columns. "
                "Put quotes around text that contains the delimiter."
            )
        is_repeated_header = all(
            normalize_name(cell) == name for cell, name in zip(cells, normalized_header, strict=False)
        ) and len(cells) == len(names)
        if any(str(cell).strip() for cell in cells) and not is_repeated_header:
            padded = itertools.chain(cells, itertools.repeat(""))
            rows.append(
                Row(location, {name: cell for name, cell in zip(names, padded, strict=False) if name})
            )
    return Table([name for name in names if name], rows)
