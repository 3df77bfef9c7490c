"""The training, validation and test rows of `env=custom`."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from marl_support.envs.datasets import RowSource, is_dataset_dict, read_rows
from marl_support.envs.protocol import Split
from marl_support.errors import UserError

type DatasetSetting = RowSource | Sequence[RowSource] | Mapping[str, RowSource]

SETTING_NAMES: Mapping[Split, str] = {
    "train": "env.dataset",
    "validation": "env.validation_dataset",
    "test": "env.eval_dataset",
}


class Example(NamedTuple):
    location: str
    values: dict[str, Any]
    dataset_name: str | None
    """None when the split has only one source."""


class TaskData:
    def __init__(self, sources: Mapping[Split, DatasetSetting | None], validation_share: float) -> None:
        self.input_files: dict[str, Path] = {}
        self.splits = {split: self._read_split(sources[split], split) for split in SETTING_NAMES}
        if not self.splits["train"]:
            raise UserError("env.dataset has no rows.")
        if isinstance(validation_share, bool | str) or not 0 <= validation_share < 1:
            raise UserError(f"env.validation_share={validation_share} must be at least 0 and below 1.")
        if validation_share:
            self._hold_out_validation_rows(validation_share)
        self.columns = tuple(
            dict.fromkeys(name for rows in self.splits.values() for row in rows for name in row.values)
        )

    def _read_split(self, value: DatasetSetting | None, split: Split) -> list[Example]:
        setting, examples = SETTING_NAMES[split], list[Example]()
        sources = _name_sources(value, setting)
        for name, source in sources.items():
            key, label = (f"{setting}.{name}", name) if len(sources) > 1 else (setting, None)
            if isinstance(source, str | os.PathLike):
                self.input_files[key] = Path(source).expanduser()
            examples += [Example(*row, label) for row in read_rows(source, key, split)]
        return examples

    def _hold_out_validation_rows(self, share: float) -> None:
        """A row's split depends on its own prompt alone, so editing the file moves no other row."""
        if self.splits["validation"]:
            raise UserError("Set either env.validation_dataset or env.validation_share, not both.")
        rows, self.splits["train"] = self.splits["train"], []
        for row in rows:
            quantile = int(_hash_json(row.values.get("prompt", row.values))[:8], 16) / 16**8
            self.splits["validation" if quantile < share else "train"].append(row)
        for split in ("train", "validation"):
            if not self.splits[split]:
                raise UserError(f"env.validation_share={share} leaves no {split} row among {len(rows)}.")

    def compute_hashes(self) -> dict[str, str]:
        return {split: _hash_json([row.values for row in rows]) for split, rows in self.splits.items()}


def _name_sources(value: Any, setting: str) -> Mapping[str, RowSource]:
    """A mapping names its sources, and each file of a list is named by its stem."""
    if value is None:
        return {}
    if isinstance(value, Mapping) and not is_dataset_dict(value):
        return {str(name): source for name, source in value.items()}
    if not isinstance(value, list | tuple) or not value or isinstance(value[0], Mapping):
        return {"": value}
    names = [
        Path(source).stem if isinstance(source, str | os.PathLike) else str(index)
        for index, source in enumerate(value)
    ]
    if len(set(names)) < len(names):
        raise UserError(f"{setting} has two files with one name. Name them: {setting}={{a:FILE,b:FILE}}.")
    return dict(zip(names, value, strict=True))


def _hash_json(value: Any) -> str:
    def encode_unknown(item: Any) -> Any:
        return item.tolist() if hasattr(item, "tolist") else type(item).__qualname__

    def sort_keys(item: Any) -> Any:
        if isinstance(item, dict):
            return {str(key): sort_keys(item[key]) for key in sorted(item, key=str)}
        return list(map(sort_keys, item)) if isinstance(item, list) else item

    return hashlib.sha256(msgspec.json.encode(sort_keys(value), enc_hook=encode_unknown)).hexdigest()
