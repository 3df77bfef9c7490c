"""Writes a run's metrics, trees, adapters and checkpoints. Only the main process writes."""

import logging
import os
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from marl_support import distributed
from marl_support.errors import UserError
from marl_support.policies.lineup import Lineup
from marl_support.policies.stored import get_snapshot_directory, list_snapshot_steps
from marl_support.records.run import RunFolder
from marl_support.records.tree import Tree
from marl_support.training import checkpoint, tracking
from marl_support.training.output_directory import get_tree_file_step

logger = logging.getLogger(__name__)
MAX_ERROR_LENGTH = 1000


class RunRecorder:
    def __init__(
        self,
        run: RunFolder,
        progress: checkpoint.Progress,
        lineup: Lineup,
        owners: Mapping[str, checkpoint.Stateful],
    ) -> None:
        self.run, self.progress, self.summary = run, progress, progress.summary
        self.lineup, self.owners = lineup, owners
        self.wandb: Any = None
        self.is_between_updates = True
        """Whether the weights, the algorithm's state, the counters and the metrics are of one step."""

    def begin_update(self) -> None:
        self.is_between_updates = False

    @contextmanager
    def measure_time(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.summary.seconds[phase] = self.summary.seconds.get(phase, 0.0) + time.perf_counter() - start

    def log_metrics(self, phase: str, step: int, values: Mapping[str, float]) -> None:
        """Append the row that completes an update or a validation."""
        row = {"phase": phase, "step": step, **values}
        if distributed.is_main_process():
            self.run.append_metrics(row)
        self.is_between_updates = True
        if self.wandb:
            tracking.log_metrics(self.wandb, row)

    def write_trees(self, stage: str, step: int, trees: Sequence[Tree], replace: bool = False) -> None:
        """With `replace`, the stage's other files are deleted once the new one exists."""
        if not distributed.is_main_process():
            return
        self.run.write_trees(stage, step, trees)
        for path in self.run.tree_files(stage) if replace else ():
            if get_tree_file_step(path.name) != step:
                path.unlink()

    def save_snapshot(self) -> None:
        """Keep the adapters of the current RL step."""
        directory = get_snapshot_directory(self.run, self.summary.steps)
        if distributed.is_main_process() and not directory.exists():
            with self.measure_time("checkpoints"):
                partial = directory.with_name(f".{directory.name}.partial")
                self.lineup.save_adapters(partial, self.run.base)
                partial.rename(directory)

    def save_run(self, selected_step: int | None = None) -> None:
        """Write the checkpoint, the adapters of `selected_step` or else the current ones, and the summary."""
        if distributed.is_main_process():
            with self.measure_time("checkpoints"):
                self._write_checkpoint()
                self._write_adapters(selected_step)
                self._delete_superseded_snapshots()
            self.run.write_summary(self.summary)

    def record_failure(self, error: BaseException) -> None:
        """Save what can be saved. In the middle of an update, the earlier checkpoint stays."""
        self.summary.status, self.summary.error = "failed", describe_error(error)
        if not distributed.is_main_process():
            return
        writes = [self._write_adapters, lambda: self.run.write_summary(self.summary)]
        for write in [self._write_checkpoint] * self.is_between_updates + writes:
            try:
                write()
            except Exception as write_error:  # The caller raises the first error, which this must not hide.
                logger.debug(f"A write to {self.run.path} failed after the run did: {write_error}")

    def _write_checkpoint(self) -> None:
        with self.run.metrics_file.open("ab") as file:
            os.fsync(file.fileno())
            self.progress.metrics_bytes = file.tell()
        checkpoint.write_checkpoint(self.run, self.progress, self.owners)

    def _write_adapters(self, selected_step: int | None = None) -> None:
        if selected_step is None:
            self.lineup.save_adapters(self.run.adapters, self.run.base)
        else:
            with self.lineup.preserve_weights():
                self.lineup.load_adapters(get_snapshot_directory(self.run, selected_step))
                self.lineup.save_adapters(self.run.adapters, self.run.base)
        self.summary.selected_step = selected_step

    def _delete_superseded_snapshots(self) -> None:
        """Delete the former best steps. This runs after a checkpoint that needs none of them."""
        needed = {0, self.summary.best_step, *self.progress.kept_steps}
        for step in set(list_snapshot_steps(self.run)) - needed:
            shutil.rmtree(get_snapshot_directory(self.run, step))


def describe_error(error: BaseException) -> str:
    return (str(error) if isinstance(error, UserError) else repr(error))[:MAX_ERROR_LENGTH]
