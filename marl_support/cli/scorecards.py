"""An evaluation as tables for the terminal."""

from collections.abc import Iterator

from rich.console import Console
from rich.table import Table

from marl_support.records.evaluation import Evaluation, Rate, Scorecard, TeamReport

WIDTH = 160
"""Wide enough that no figure is truncated, also when the output is a pipe."""


def print_evaluation(evaluation: Evaluation) -> None:
    console = Console(width=WIDTH, markup=False, highlight=False, emoji=False)
    for report in filter(None, (evaluation.team, evaluation.against)):
        console.print(f"\n{report.name}", _build_table(report), *_list_notes(report.overall), sep="\n")
    if evaluation.against and (difference := evaluation.difference):
        low, high = difference.interval
        console.print(
            f"\n{evaluation.team.name} minus {evaluation.against.name}, {difference.measure}: "
            f"{difference.mean:+.3f} (95% interval {low:+.3f} to {high:+.3f}, "
            f"paired over {difference.episodes} scenarios)",
            soft_wrap=True,
        )


def _list_notes(card: Scorecard) -> Iterator[str]:
    result, trials = card.result, max(card.pass_k, default=1)
    if trials > 1:
        yield ", ".join(f"pass^{k} {value:.1%}" for k, value in card.pass_k.items())
    if result.split_size:
        yield f"Scenarios: {result.scenarios} of {result.split_size}."
    if card.causes:
        yield "Failures: " + ", ".join(f"{cause} {count}" for cause, count in card.causes.items()) + "."
    if result.errors:
        yield f"Omitted after a failed call or a reward of None: {result.errors}."
    if result.unjudged:
        yield (
            f"The judge failed on {result.unjudged} episodes. They count for success, and take the mean "
            "score of the judged episodes with the same outcome, or else their rule-based score."
        )
    if result.errors or result.unjudged:
        yield "The same command retries these episodes."


def _build_table(report: TeamReport) -> Table:
    rates = list(report.overall.rates)
    table = Table("", box=None, pad_edge=False)
    for heading in ("episodes", "success", "95% interval", "score", *(n.replace("_", "\n") for n in rates)):
        table.add_column(heading, justify="right")
    table.add_row("all", *_format_cells(report.overall, rates))
    for label, cards in report.by.items():
        for value, card in cards.items():
            table.add_row(f"{label}={value}", *_format_cells(card, rates))
    return table


def _format_cells(card: Scorecard, rates: list[str]) -> list[str]:
    result = card.result
    success = "-" if result.success is None else f"{result.success:.1%}"
    interval = "{:.1%} to {:.1%}".format(*result.interval) if result.interval else "-"
    rate_cells = (_format_rate(card.rates.get(name)) for name in rates)
    return [str(result.episodes), success, interval, f"{result.score:.3f}", *rate_cells]


def _format_rate(rate: Rate | None) -> str:
    return "-" if rate is None or rate.value is None else f"{rate.value:.1%}"
