"""One safetensors file holds all that a run needs to resume. Reading it executes no code."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import msgspec
from msgspec import Struct
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from marl_support.errors import UserError
from marl_support.records.run import FORMAT_VERSION, RunFolder, Summary, decode, write_atomically


class Progress(Struct):
    """Every random draw is keyed by the seed and these counters, so no generator's state is stored."""

    summary: Summary
    format_version: int = FORMAT_VERSION
    warm_start_steps: int = 0
    trees: int = 0
    """The cursor in the stream of training scenarios."""
    tree_seconds: float = 0.0
    metrics_bytes: int = 0
    validated_step: int | None = None
    best_validation: tuple[float, float] | None = None
    """The success and the score at `summary.best_step`."""
    kept_steps: list[int] = []
    """The steps whose adapters the user asked to keep."""


class Stateful(Protocol):
    def get_state(self) -> Mapping[str, Any]: ...

    def load_state(self, state: Mapping[str, Any]) -> None: ...


def get_checkpoint_path(run: RunFolder) -> Path:
    return run.checkpoints / "last.safetensors"


def _collect_state(owners: Mapping[str, Stateful]) -> dict[str, Any]:
    return {
        f"{owner}/{name}": value for owner, one in owners.items() for name, value in one.get_state().items()
    }


def write_checkpoint(run: RunFolder, progress: Progress, owners: Mapping[str, Stateful]) -> None:
    """Tensors are stored under `OWNER/NAME`. Other values go into the metadata, as JSON."""
    state = _collect_state(owners)
    tensors = {
        name: value.detach().contiguous() for name, value in state.items() if isinstance(value, Tensor)
    }
    try:
        values = msgspec.json.encode({name: value for name, value in state.items() if name not in tensors})
    except TypeError as error:
        raise UserError(f"An algorithm's get_state must return tensors or JSON values: {error}.") from error
    metadata = {"progress": msgspec.json.encode(progress).decode(), "values": values.decode()}
    write_atomically(get_checkpoint_path(run), save(tensors, metadata))


def _read_metadata(path: Path) -> dict[str, str]:
    try:
        with safe_open(path, "pt") as file:
            return file.metadata() or {}
    except SafetensorError as error:
        raise UserError(f"{path} is damaged: {error}") from error


def read_progress(run: RunFolder) -> Progress | None:
    """The checkpoint's counters, in the current format, or None if there is no checkpoint."""
    path = get_checkpoint_path(run)
    if not path.exists():
        return None
    progress = decode(_read_metadata(path).get("progress", "").encode(), Progress, path)
    if progress.format_version == 1:
        progress.validated_step = progress.summary.steps or None
    progress.format_version = progress.summary.format_version = FORMAT_VERSION
    return progress


def load_checkpoint(run: RunFolder, owners: Mapping[str, Stateful]) -> None:
    """Restore every owner. An entry that is missing, or that no owner has, is an error."""
    path = get_checkpoint_path(run)
    metadata, expected = _read_metadata(path), _collect_state(owners)
    # The copies outlive the file, which the next checkpoint replaces.
    state: dict[str, Any] = {name: tensor.clone() for name, tensor in load_file(path).items()}
    if decode(metadata["progress"].encode(), Progress, path).format_version == 1:
        state = _migrate_format_1(state, expected)
    state |= msgspec.json.decode(metadata.get("values", "{}"))
    for problem, names in (
        ("lacks", expected.keys() - state),
        ("has the unexpected", state.keys() - expected),
    ):
        if names:
            others = f" and {len(names) - 1} more" if len(names) > 1 else ""
            raise UserError(f"Cannot resume: {path} {problem} entry {min(names)}{others}.")
    for name, value in expected.items():
        if isinstance(value, Tensor) and isinstance(state[name], Tensor):
            state[name] = state[name].to(value.device)
    for owner, one in owners.items():
        prefix = f"{owner}/"
        one.load_state({name.removeprefix(prefix): v for name, v in state.items() if name.startswith(prefix)})


def _migrate_format_1(stored: Mapping[str, Tensor], expected: Mapping[str, Any]) -> dict[str, Tensor]:
    """Rename `ADAPTER:KIND/INDEX` to `OWNER/ADAPTER/KIND/PARAMETER`.

    Format 1 numbers an adapter's weights in order, and continues the numbers for its reference. It has no
    optimiser entries before the first step, and `expected` holds their zeros.
    """
    new_names: dict[str, str] = {}
    counts: dict[str, int] = {}
    migrated = {}
    stepped_adapters = {name.partition(":")[0] for name in stored if ":step/" in name}
    for name in expected:
        _, adapter, kind, _ = name.split("/")
        series = f"{adapter}:{'weight' if kind == 'reference' else kind}"
        index = counts[series] = counts.get(series, -1) + 1
        new_names[f"{series}/{index}"] = name
        if kind not in ("weight", "reference") and adapter not in stepped_adapters:
            migrated[name] = expected[name]
    return migrated | {new_names.get(name, name): tensor for name, tensor in stored.items()}
