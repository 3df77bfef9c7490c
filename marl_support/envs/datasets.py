"""Load a dataset's rows from a file, a saved `datasets` directory, a `Dataset` or a list."""

import copy
import os
from collections.abc import Iterable, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any

import msgspec
lazy import datasets

from marl_support.envs.protocol import Split
from marl_support.envs.tables import Row, Table, number_rows, read_table
from marl_support.envs.text_files import normalize_name
from marl_support.errors import UserError

MAX_MEGABYTES = 1024
TEXT_COLUMNS = ("prompt", "completion", "messages")
"""A header with one of these is recognised below a title, and their cells are never read as numbers."""

type RowSource = str | os.PathLike[str] | Iterable[Mapping[str, Any]]


def read_rows(source: RowSource, setting: str, split: Split = "train") -> list[Row]:
    """Copy the rows of `source`. From a `DatasetDict`, they are the rows of `split`."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.is_dir():
            rows = _copy_rows(_load_directory(path, setting), str(source), split)
        else:
            rows = _convert_cells(read_table(Path(source), setting, MAX_MEGABYTES, _is_header))
        name = f"{setting}={source}"
    else:
        rows, name = _copy_rows(source, setting, split), setting
    if not rows:
        raise UserError(f"{name} has no rows.")
    return rows


def is_dataset_dict(source: object) -> bool:
    """This compares names, so that a plain dictionary does not import `datasets`."""
    return any(base.__name__ == "DatasetDict" for base in type(source).__mro__)


def _load_directory(path: Path, setting: str) -> Any:
    try:
        return datasets.load_from_disk(str(path.resolve()))
    except (OSError, ValueError, KeyError) as error:
        raise UserError(f"{setting}={path} is not a directory written by save_to_disk: {error}") from None


def _copy_rows(source: Any, name: str, split: Split) -> list[Row]:
    if is_dataset_dict(source):
        if split not in source:
            raise UserError(f"{name} has no split {split!r}. It has: {', '.join(source)}.")
        source, name = source[split], f"{name}, split {split}"
    if isinstance(source, Mapping) or not (isinstance(source, Iterable) and isinstance(source, Sized)):
        raise UserError(f"{name} takes a file, a list of rows or a datasets.Dataset, got {source!r:.60}.")
    if hasattr(source, "with_format"):  # a Dataset, which may be set to return tensors
        is_transformed = source.format["type"] == "custom"  # type: ignore[attr-defined]
        source = source if is_transformed else source.with_format(None)
    elif hasattr(source, "itertuples"):
        source = source.to_dict("records")  # type: ignore[attr-defined]
    return list(number_rows(name, map(copy.deepcopy, source)))


def _is_header(cells: Sequence[str]) -> bool:
    return any(normalize_name(cell) in TEXT_COLUMNS for cell in cells)


def _convert_cells(table: Table) -> list[Row]:
    """In delimited text, a column whose cells are all JSON numbers or booleans gets those types.

    `007` and `NA` stay text, which they would not under pandas' inference.
    """
    for column in table.columns if table.is_text else ():
        cells = [row.values[column].strip().lower() for row in table.rows]
        if column in TEXT_COLUMNS or not any(cells):
            continue
        try:
            values = [msgspec.json.decode(cell, type=int | float | bool) if cell else None for cell in cells]
        except msgspec.DecodeError:
            continue
        for row, value in zip(table.rows, values, strict=True):
            row.values[column] = value
    return table.rows
