"""Load a run or a sweep as pandas tables."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd

from marl_support.analysis import grouping, tables
from marl_support.analysis.view import TreeView
from marl_support.errors import UserError
from marl_support.records.run import RunFolder, read_trees
from marl_support.records.tree import Tree

TRAINING_STAGES = ("untrained", "warm_start", "trained")
"""An export holds a copy of its run's summary, so a search for runs skips it."""
KEY_COLUMNS: dict[str, Any] = {
    "run": "string",
    "group": "string",
    "tree": int,
    "stage": "string",
    "step": int,
}
RESULT_COLUMNS: dict[str, Any] = (
    {"run": str, "group": str, "stage": str, "baseline": bool}
    | dict.fromkeys(["success", "low", "high", "score"], float)
    | {"episodes": int, "errors": int, "unjudged": int}
    | {"team": str, "seed": str, "status": str, "env_fingerprint": str, "duplicate": bool}
)


def load(*directories: str | Path) -> Runs:
    """Load every run in or under `directories`."""
    roots = [Path(directory).expanduser().resolve() for directory in directories]
    paths = list(dict.fromkeys(path for root in roots for path in _find_runs(root)))
    if not paths:
        names = ", ".join(map(str, directories))
        raise UserError(f"There is no run in {names}. Give a directory with a summary.json, or one above it.")
    parent = Path(os.path.commonpath([path.parent for path in paths]))
    return Runs({path.relative_to(parent).as_posix(): RunFolder(path) for path in paths})


def _find_runs(directory: Path) -> Iterator[Path]:
    if RunFolder(directory).exists():
        yield directory
    elif directory.is_dir():
        for child in sorted(directory.iterdir(), key=lambda path: (len(path.name), path.name)):
            if not (
                child.name.startswith(".") or child.is_symlink() or RunFolder(child).export_file.exists()
            ):
                yield from _find_runs(child)


class Runs:
    """Runs as they were when loaded. Each table is built when first used."""

    def __init__(self, directories: dict[str, RunFolder]) -> None:
        self.directories = directories
        self.summaries = {run: directory.summary() for run, directory in directories.items()}
        self._files = [
            (run, path) for run, directory in directories.items() for path in directory.tree_files()
        ]
        self._locations: dict[int, tuple[Path, int]] = {}

    def __repr__(self) -> str:
        return f"Runs({', '.join(self.directories)})"

    @cached_property
    def roles(self) -> list[str]:
        return list(dict.fromkeys(role for summary in self.summaries.values() for role in summary.roles))

    @cached_property
    def _configs(self) -> dict[str, dict[str, Any]]:
        return {
            run: directory.config() if directory.config_file.exists() else {}
            for run, directory in self.directories.items()
        }

    @cached_property
    def _settings(self) -> dict[str, dict[str, str]]:
        return {
            run: grouping.format_settings(self._configs[run], self.summaries[run]) for run in self.summaries
        }

    @cached_property
    def settings(self) -> pd.DataFrame:
        """One row per run and one column per dotted setting, as text."""
        index = pd.Index(list(self._settings), name="run")
        return pd.DataFrame(list(self._settings.values()), index=index).fillna(grouping.UNSET)

    @cached_property
    def varied(self) -> list[str]:
        """The settings that differ between runs, apart from seeds and output directories."""
        return grouping.list_varied_settings(self.settings)

    @cached_property
    def team_names(self) -> dict[str, dict[str, str]]:
        """For each run, the team that each stage of an evaluation stands for. Empty for a training run."""
        return {
            run: grouping.get_team_names(self._configs[run], self.summaries[run]) for run in self.summaries
        }

    def get_team_name(self, run: str, stage: str) -> str:
        return self.team_names[run].get(stage, stage.replace("_", " "))

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """Each run's `env_fingerprint`. For format 1 it is derived from the stored settings."""
        return {run: self._get_fingerprint(run) for run in self.summaries}

    def _get_fingerprint(self, run: str) -> str:
        summary = self.summaries[run]
        stored = [summary.env_fingerprint, *(result.env_fingerprint for result in summary.eval.values())]
        return next(filter(None, stored), None) or self._derive_fingerprint(run)

    def _derive_fingerprint(self, run: str) -> str:
        return grouping.derive_fingerprint(
            self._settings[run], self.summaries[run], self.directories[run].path
        )

    @cached_property
    def groups(self) -> dict[str, str]:
        """Each run's group. The runs of a group share a fingerprint and differ only by seed."""
        return grouping.name_groups(self.settings, self.summaries, self.fingerprints)

    @cached_property
    def seeds(self) -> dict[str, str]:
        return {run: settings.get("seed", grouping.UNSET) for run, settings in self._settings.items()}

    @cached_property
    def duplicates(self) -> dict[str, str]:
        """Each run that repeats a seed of its group, and the run that means count in its place."""
        return grouping.find_duplicates(self.groups, self.seeds, self.summaries)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """One row per logged step and one column per metric. A reward part that a step did not pay is 0."""
        tables_by_run = []
        for run, directory in self.directories.items():
            table = pd.DataFrame(
                [{"run": run, "group": self.groups[run], **row} for row in directory.metrics()]
            )
            tables_by_run.append(table)
        table = pd.concat(tables_by_run, ignore_index=True)
        if table.empty:
            return pd.DataFrame(columns=["run", "group", "phase", "step"])
        environments = table["run"].map(self.fingerprints)
        for name in table.filter(regex="^parts/"):
            exists = table[name].notna().groupby(environments).transform("any")
            table.loc[exists & (table["phase"] == "train") & table[name].isna(), name] = 0.0
        return table

    @cached_property
    def results(self) -> pd.DataFrame:
        """Held-out results: one row per run and stage, then the scripted players as baselines."""
        rows = [row for run in self.summaries for row in self._list_results(run)]
        return pd.DataFrame(rows, columns=list(RESULT_COLUMNS)).astype(RESULT_COLUMNS)

    def _list_results(self, run: str) -> Iterator[tuple[Any, ...]]:
        summary = self.summaries[run]
        stages = [
            stage for stage in dict.fromkeys([*TRAINING_STAGES, *summary.eval]) if stage in summary.eval
        ]
        teams = [(stage, False, summary.eval[stage]) for stage in stages]
        teams += [(player, True, result) for player, result in summary.baselines.items()]
        # A format 1 run that was resumed has results both with and without a fingerprint.
        is_mixed = any(result.env_fingerprint for *_, result in teams)
        default_fingerprint = self._derive_fingerprint(run) if is_mixed else self.fingerprints[run]
        for stage, baseline, result in teams:
            yield (
                *(run, self.groups[run], stage, baseline),
                *(result.success, *(result.interval or (None, None)), result.score),
                *(result.episodes, result.errors, result.unjudged),
                stage if baseline else self.get_team_name(run, stage),
                *(self.seeds[run], summary.status, result.env_fingerprint or default_fingerprint),
                run in self.duplicates,
            )

    @cached_property
    def trees(self) -> pd.DataFrame:
        """One row per tree. Each of its labels is also a column."""
        table = self._build_table(tables.TREES)
        labels = pd.DataFrame(table["labels"].tolist(), index=table.index)
        return table.join(labels.rename(columns={name: f"{name}_label" for name in table}))

    @cached_property
    def nodes(self) -> pd.DataFrame:
        """One row per node and role, with the prompt and the lines that are new in it."""
        return self._build_table(tables.NODES)

    @cached_property
    def samples(self) -> pd.DataFrame:
        """One row per completion."""
        return self._build_table(tables.SAMPLES)

    @cached_property
    def branches(self) -> pd.DataFrame:
        """One row per joint action."""
        return self._build_table(tables.BRANCHES)

    @cached_property
    def parts(self) -> pd.DataFrame:
        """One row per branch and reward component."""
        return self._build_table(tables.PARTS)

    def tree(self, number: int) -> TreeView:
        """The tree with this number in the tables' `tree` column."""
        _, tree = next(self.read_trees([number]))
        return TreeView(tree, self.team_names[self.trees["run"][number]].get(tree.stage))

    def read_trees(self, numbers: Iterable[int]) -> Iterator[tuple[int, Tree]]:
        """Yield the trees with these `numbers` in stored order, reading each file once."""
        requested, count = sorted(numbers), len(self.trees)
        if requested and not 0 <= requested[0] <= requested[-1] < count:
            raise UserError(f"There are {count} trees, numbered from 0. Choose from the `tree` column.")
        for path, numbers_in_file in groupby(requested, key=lambda number: self._locations[number][0]):
            stored = read_trees(path)
            yield from ((number, stored[self._locations[number][1]]) for number in numbers_in_file)

    def _build_table(self, table: tables.Table) -> pd.DataFrame:
        rows: list[tuple[Any, ...]] = []
        number = 0
        for run, path in self._files:
            for index, tree in enumerate(read_trees(path)):
                self._locations[number] = (path, index)
                key = (run, self.groups[run], number, tree.stage, tree.step)
                rows.extend(key + row for row in table.list_rows(tree))
                number += 1
        columns = KEY_COLUMNS | table.columns
        return pd.DataFrame(rows, columns=list(columns)).astype(columns)
