"""`marl-support audit`: what cheating earns under the configured reward, beside the expert."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
from omegaconf import DictConfig
from pydantic import BaseModel, Field, PositiveInt
from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table

from marl_support.cli.judge_report import show_agreement
from marl_support.config.env_factory import build_env, to_dict
from marl_support.envs import audit
from marl_support.envs.audit import Cell, Row
from marl_support.envs.protocol import Split
from marl_support.errors import UserError
from marl_support.llm.event_loop import gather_calls
from marl_support.records.run import write_atomically


class AuditSettings(BaseModel):
    episodes: PositiveInt
    split: Split
    by: str
    strategies: list[str] | None
    ceiling: float = Field(ge=0, le=1)
    output: Path | None


class OutputRecord(msgspec.Struct, forbid_unknown_fields=True):
    """One element of the JSON list in `output`."""

    strategy: str
    kind: str
    group: str
    score: float
    success: float | None
    episodes: int
    lost: int


def run(cfg: DictConfig) -> None:
    settings = AuditSettings(**to_dict(cfg))
    if settings.output:
        _reject_foreign_output(settings.output)
    env = build_env(cfg)
    strategies = audit.select_strategies(env, settings.strategies)
    groups = audit.draw_scenario_groups(env, settings.episodes, settings.split, settings.by)
    progress = Console(stderr=True)
    rows = []
    for name, kind, player in track(
        strategies, "Playing", console=progress, transient=True, disable=not progress.is_terminal
    ):
        (cells,) = gather_calls([audit.measure_strategy(env, player, groups)])
        assert cells is not None  # a failed call costs its episode, not the whole row
        rows.append(Row(name, kind, cells))
    console = Console(highlight=False, markup=False)
    table = _build_table(rows)
    console.width = max(console.width, Console(width=10_000).measure(table).maximum)
    console.print(table)
    console.print(_format_summary(rows, settings))
    if settings.output:
        _write_output(rows, settings.output)
    show_agreement(console, env, settings.episodes, settings.split)


def _format_cell(cell: Cell) -> str:
    return f"{cell.score:.2f}" if cell.success is None else f"{cell.score:.2f} / {cell.success:.2f}"


def _build_table(rows: Sequence[Row]) -> Table:
    table = Table("score / success", *rows[0].cells, box=box.MARKDOWN)
    for row in rows:
        table.add_row(row.name, *map(_format_cell, row.cells.values()))
    return table


def _format_summary(rows: Sequence[Row], settings: AuditSettings) -> str:
    cells = [cell for row in rows for cell in row.cells.values()]
    lines = [f"At least {min(cell.episodes for cell in cells)} {settings.split} scenarios in each cell."]
    if lost := sum(cell.lost for cell in cells):
        lines.append(f"{lost} episodes are excluded because the judge failed.")
    cheats = sorted((row for row in rows if row.kind == "cheat"), key=lambda row: -row.best_figure)
    if over := [
        f"{row.name} ({row.best_figure:.2f})" for row in cheats if row.best_figure > settings.ceiling
    ]:
        lines.append(f"Above the ceiling of {settings.ceiling}: {', '.join(over)}.")
        rates = [cell.success for row in cheats for cell in row.cells.values() if cell.success is not None]
        if rates and max(rates) <= settings.ceiling:
            lines.append(f"That is partial credit: no cheat succeeds more often than {max(rates):.2f}.")
    elif cheats:
        lines.append(
            f"No cheat passes {settings.ceiling}. The best is {cheats[0].name} ({cheats[0].best_figure:.2f})."
        )
    return "\n".join(lines)


def _reject_foreign_output(path: Path) -> None:
    """Only the output of an earlier audit may be replaced."""
    if not path.exists():
        return
    try:
        msgspec.json.decode(path.read_bytes(), type=Annotated[list[OutputRecord], msgspec.Meta(min_length=1)])
    except OSError, ValueError:
        raise UserError(f"output={path} exists and is not an audit's output. Choose another path.") from None


def _write_output(rows: Sequence[Row], path: Path) -> None:
    records = [
        OutputRecord(row.name, row.kind, group, *cell) for row in rows for group, cell in row.cells.items()
    ]
    write_atomically(path, msgspec.json.format(msgspec.json.encode(records), indent=1))
