"""A run's directory: its config, summary, metrics and trees."""

import gzip
import os
import secrets
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from marl_support.errors import UserError
from marl_support.records.tree import Tree

FORMAT_VERSION = 2


class Result(Struct):
    """A team's held-out result. `success` is None for tasks that do not define it."""

    success: float | None
    score: float
    episodes: int
    interval: tuple[float, float] | None = None
    errors: int = 0
    """Episodes left out because a role's API call failed or the reward was None."""
    unjudged: int = 0
    """Episodes on which the LLM judge failed. They count for `success`."""
    env_fingerprint: str | None = None
    """Results with different values are never averaged or subtracted. None in format 1."""
    split_size: int | None = None
    """How many scenarios the split has, if it is finite."""
    scenarios: int | None = None
    """How many of them were run."""


class Difference(Struct):
    """A paired difference between two teams on the same scenarios, with its 95% interval."""

    measure: Literal["success", "score"]
    mean: float
    interval: tuple[float, float]
    episodes: int


class SettingChange(Struct):
    """A setting had the value `before` up to RL step `step`, and `after` from then on."""

    name: str
    step: int
    before: Any
    after: Any


class ModelRecord(Struct):
    dtype: str
    revision: str | None = None
    """The Hub commit, or None for a local directory."""


class Summary(Struct):
    format_version: int = FORMAT_VERSION
    status: Literal["running", "stopped", "finished", "failed"] = "running"
    roles: list[str] = []
    steps: int = 0
    tokens: int = 0
    seconds_per_tree: float | None = None
    seconds: dict[str, float] = {}
    """Wall time by phase."""
    eval: dict[str, Result] = {}
    baselines: dict[str, Result] = {}
    """The scripted players on the same scenarios."""
    gain: Difference | None = None
    """The trained team against the team that RL started from."""
    wandb_id: str | None = None
    error: str | None = None
    """Why `status` is `failed`."""
    env_fingerprint: str | None = None
    input_hashes: dict[str, str] = {}
    """The SHA-256 of each input file, by the name of its setting."""
    setting_changes: list[SettingChange] = []
    """What each resume changed. `config.yaml` has the latest values."""
    adapters: dict[str, str] = {}
    """Each model-played role's directory under `adapters/`. A role that is missing uses its own name."""
    models: dict[str, ModelRecord] = {}
    """What each base model's name resolved to."""
    best_step: int | None = None
    """The RL step with the highest validation result so far."""
    selected_step: int | None = None
    """The RL step whose weights `adapters/` holds, when validation chose it."""
    team_names: dict[str, str] = {}
    """In an evaluation, the team that each key of `eval` stands for."""


class Header(Struct):
    format_version: int = FORMAT_VERSION


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def decode[Stored](content: bytes, kind: type[Stored], path: Path) -> Stored:
    """Read one versioned JSON document."""
    try:
        version = msgspec.json.decode(content, type=Header).format_version
        if version > FORMAT_VERSION:
            raise UserError(f"{path} has format {version}, from a newer release. Upgrade marl-support.")
        return msgspec.json.decode(content, type=kind)
    except msgspec.DecodeError as error:
        raise UserError(f"{path} is damaged: {error}") from error


def read_trees(path: Path) -> list[Tree]:
    try:
        header, _, body = gzip.decompress(path.read_bytes()).partition(b"\n")
        decode(header, Header, path)
        return msgspec.json.Decoder(Tree).decode_lines(body)
    except (gzip.BadGzipFile, EOFError, zlib.error, msgspec.DecodeError) as error:
        raise UserError(f"{path} is damaged: {error}") from error


def flatten_config(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting under the name that the command line gives it."""
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from flatten_config(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.config_file = self.path / "config.yaml"
        self.summary_file = self.path / "summary.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.groups_file = self.path / "groups.json"
        """The choice of each config group, which a resumed run must keep."""
        self.evaluation_file = self.path / "evaluation.json"
        self.conversations_file = self.path / "conversations.jsonl"
        self.export_file = self.path / "export.json"
        """Only an export has it."""
        self.rollouts = self.path / "rollouts"
        self.adapters = self.path / "adapters"
        self.checkpoints = self.path / "checkpoints"
        self.inputs = self.path / "inputs"
        """Copies of the environment's `stored_inputs`."""
        self.base = self.path / "base"
        """A copy of the nano model, which no hub holds."""

    def get_input_directory(self, setting: str) -> Path:
        """The directory that holds the run's copy of the file that `setting` named, and nothing else."""
        return self.inputs / setting

    def exists(self) -> bool:
        return self.summary_file.exists()

    def _read_file(self, path: Path) -> bytes:
        if not path.exists():
            raise UserError(f"{self.path} is not a run directory: it has no {path.name}.")
        return path.read_bytes()

    def config(self) -> dict[str, Any]:
        try:
            return msgspec.yaml.decode(self._read_file(self.config_file), type=dict[str, Any])
        except msgspec.DecodeError as error:
            raise UserError(f"{self.config_file} is damaged: {' '.join(str(error).split())}") from error

    def write_config(self, config: Mapping[str, Any]) -> None:
        write_atomically(self.config_file, msgspec.yaml.encode(config))

    def summary(self) -> Summary:
        return decode(self._read_file(self.summary_file), Summary, self.summary_file)

    def write_summary(self, summary: Summary) -> None:
        write_atomically(self.summary_file, msgspec.json.format(msgspec.json.encode(summary)) + b"\n")

    def metrics(self) -> list[dict[str, Any]]:
        """Every whole row. A run that is still going may end in half a line."""
        content = self.metrics_file.read_bytes() if self.metrics_file.exists() else b""
        try:
            return msgspec.json.Decoder().decode_lines(content.rpartition(b"\n")[0])
        except msgspec.DecodeError as error:
            raise UserError(f"{self.metrics_file} is damaged: {error}") from error

    def append_metrics(self, row: Mapping[str, Any]) -> None:
        with self.metrics_file.open("ab") as file:
            file.write(msgspec.json.encode(row) + b"\n")

    def tree_files(self, stage: str = "*") -> list[Path]:
        return sorted(self.rollouts.glob(f"{stage}-*.jsonl.gz"))

    def trees(self, stage: str = "*") -> Iterator[Tree]:
        for path in self.tree_files(stage):
            yield from read_trees(path)

    def write_trees(self, stage: str, step: int, trees: Iterable[Tree]) -> None:
        stamped = [msgspec.structs.replace(tree, stage=stage, step=step) for tree in trees]
        lines = msgspec.json.Encoder().encode_lines([Header(), *stamped])
        write_atomically(self.rollouts / f"{stage}-{step:06d}.jsonl.gz", gzip.compress(lines, 3, mtime=0))
