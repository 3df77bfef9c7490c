"""What a run prints."""

import sys
from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.table import Table
from tqdm import tqdm

from marl_support.records.run import Result, Summary

_BAR_OPTIONS: dict[str, Any] = {
    "bar_format": "{desc}: {n_fmt}/{total_fmt} |{bar:20}| {elapsed} spent, {remaining} left{postfix}",
    "mininterval": 0.2 if sys.stderr.isatty() else 20,
    "maxinterval": 60,
}
STAGE_TITLES = frozendict(untrained="untrained", warm_start="warm start", trained="trained")


class ProgressBar(tqdm):
    monitor_interval = 0  # tqdm's monitor is a thread that outlives every bar.

    def __init__(
        self, title: str, total: int, initial: int = 0, visible: bool = True, iterable: range | None = None
    ) -> None:
        hidden = not visible or initial >= total
        super().__init__(
            iterable, desc=title, total=total, initial=initial, disable=hidden, miniters=1, **_BAR_OPTIONS
        )

    def advance(self, count: int, *notes: str) -> None:
        self.set_postfix_str(", ".join(filter(None, notes)), refresh=False)
        self.update(count)


def print_pairs(title: str, pairs: Mapping[str, str]) -> None:
    table = Table(title=title, show_header=False)
    for pair in pairs.items():
        table.add_row(*pair)
    Console().print(table)


def _format_episode_count(result: Result) -> str:
    text = f"{result.episodes} of {result.split_size}" if result.split_size else str(result.episodes)
    notes = {"not scored": result.errors, "not judged": result.unjudged}
    return text + "".join(f" ({count} {note})" for note, count in notes.items() if count)


def print_results(summary: Summary) -> None:
    """The results in the run's current environment, and RL's gain."""
    titles = dict(STAGE_TITLES)
    if summary.selected_step is not None:
        titles["trained"] = f"trained (step {summary.selected_step})"
    results = {titles[stage]: result for stage, result in summary.eval.items()} | summary.baselines
    rows = {name: one for name, one in results.items() if one.env_fingerprint == summary.env_fingerprint}
    if rows:
        table = Table("team", "success", "95% interval", "score", "episodes", title="Held-out results")
        for name, result in rows.items():
            success = interval = "-"
            if result.success is not None and result.interval:
                success, interval = f"{result.success:.1%}", "{:.1%} to {:.1%}".format(*result.interval)
            table.add_row(name, success, interval, f"{result.score:.3f}", _format_episode_count(result))
        Console().print(table)
    if stale := [name for name in results if name not in rows]:
        print(f"Not shown, because the environment has changed since: {', '.join(stale)}.")
    if gain := summary.gain:
        style, scale, unit = ("+.1f", 100, " points") if gain.measure == "success" else ("+.3f", 1, "")
        mean, low, high = (format(scale * value, style) for value in (gain.mean, *gain.interval))
        print(f"RL changed {gain.measure} by {mean}{unit} (paired 95% interval {low} to {high}).")
