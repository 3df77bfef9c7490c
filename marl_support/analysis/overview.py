"""The sentences and tables at the top of a report."""

from typing import Any, NamedTuple

import pandas as pd

from marl_support.analysis.comparison import Comparison, VariantResult
from marl_support.analysis.comparison_output import format_cells
from marl_support.analysis.runs import Runs
from marl_support.records.run import Difference

MISSING = "n/a"
UNITS = frozendict(success="points of success", score="in score")
STATUS_TEXT = frozendict(
    running="Still running, or killed before it could record an end",
    stopped="Stopped before its last step",
    finished="Finished",
    failed="Failed",
)


class TextTable(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    text_columns: int
    """The number of leading columns that hold text. The rest hold numbers."""


def format_value(value: Any, measure: str) -> str:
    if pd.isna(value):
        return MISSING
    return f"{value:.1%}" if measure == "success" else f"{value:.3f}"


def format_change(value: Any, measure: str) -> str:
    """A difference in success is in percentage points."""
    return f"{100 * value:+.1f}" if measure == "success" else f"{value:+.3f}"


def format_difference(difference: Difference) -> str:
    measure, (low, high) = difference.measure, difference.interval
    size = f"{format_change(difference.mean, measure)} {UNITS[measure]}"
    if low == high:
        return f"{size} (the same on all {difference.episodes} paired scenarios, which gives no interval)"
    interval = f"{format_change(low, measure)} to {format_change(high, measure)}"
    return f"{size} (95% interval {interval}, {difference.episodes} paired scenarios)"


def _describe_gain(runs: Runs, run: str) -> list[str]:
    summary, team_names = runs.summaries[run], runs.team_names[run]
    teams = runs.results[(runs.results["run"] == run) & ~runs.results["baseline"]].tail(2)
    if summary.gain is None:
        return []
    if teams["env_fingerprint"].nunique() > 1:
        return ["Its last two results come from different environments, and are not subtracted."]
    if team_names:
        return [f"{' minus '.join(team_names.values())}: {format_difference(summary.gain)}."]
    return [f"RL changed the held-out result by {format_difference(summary.gain)}."] if summary.steps else []


def describe_run(runs: Runs, run: str) -> str:
    """What kind of run it was, how it ended and what it found."""
    summary, team_names = runs.summaries[run], runs.team_names[run]
    sentences = [f"Evaluation of {' against '.join(team_names.values())}."] if team_names else []
    status = STATUS_TEXT[summary.status]
    sentences.append(f"{status}: {summary.error.rstrip('.')}." if summary.error else f"{status}.")
    if summary.steps:
        sentences.append(f"RL steps: {summary.steps:,}. Sampled tokens: {summary.tokens:,}.")
    if summary.selected_step is not None:
        sentences.append(f"The trained team is that of step {summary.selected_step}, chosen by validation.")
    sentences += [
        f"After step {change.step}, {change.name} changed from {change.before} to {change.after}."
        for change in summary.setting_changes
    ]
    sentences += _describe_gain(runs, run)
    if run in runs.duplicates:
        sentences.append(f"It repeats the settings and seed of {runs.duplicates[run]}, and enters no mean.")
    return " ".join(sentences)


def _describe_variant(row: VariantResult, measure: str) -> str:
    assert row.difference is not None
    size = f"{format_change(row.difference, measure)} {UNITS[measure]}"
    if row.difference_low is None or row.difference_high is None:
        return f"{row.variant} differs from {row.baseline} by {size}, with no interval to say how surely."
    if row.difference_low <= 0 <= row.difference_high:
        return f"{row.variant} cannot be told from {row.baseline}: the interval around {size} includes 0."
    return f"{row.variant} is {'better' if row.difference > 0 else 'worse'} than {row.baseline}: {size}."


def describe_comparison(comparison: Comparison) -> list[str]:
    """A sentence for each variant that has a baseline, the largest difference first."""
    rows = [row for row in comparison.rows if row.difference is not None]
    rows.sort(key=lambda row: -(row.difference or 0.0))
    return [_describe_variant(row, comparison.metric) for row in rows]


def build_comparison_table(comparison: Comparison) -> TextTable:
    headings, *rows = format_cells(comparison)
    filled = [index for index in range(len(headings)) if any(row[index] for row in rows)]
    return TextTable([headings[i] for i in filled], [[row[i] for i in filled] for row in rows], 1)


def build_result_table(runs: Runs) -> TextTable:
    """Every held-out result. A column that would be empty or all zero is left out."""
    results = runs.results
    outdated = results["env_fingerprint"] != results["run"].map(runs.fingerprints)
    notes = [
        " (scripted)" * baseline + " (earlier environment)" * is_outdated
        for baseline, is_outdated in zip(results["baseline"], outdated, strict=True)
    ]
    columns = {"Run": results["run"], "Group": results["group"]} if len(runs.directories) > 1 else {}
    columns["Team"] = results["team"] + pd.Series(notes, dtype=str)
    text_columns = len(columns)
    if results["success"].notna().any():
        columns["Success"] = results["success"].map(lambda value: format_value(value, "success"))
        columns["95% interval"] = pd.Series(
            [
                f"{low:.1%} to {high:.1%}" if low < high else MISSING
                for low, high in results[["low", "high"]].values
            ]
        )
    columns["Score"] = results["score"].map(lambda value: format_value(value, "score"))
    columns["Episodes"] = results["episodes"]
    for heading, name in (("Left out for errors", "errors"), ("Not judged", "unjudged")):
        if results[name].any():
            columns[heading] = results[name]
    return TextTable(list(columns), pd.DataFrame(columns).astype(str).values.tolist(), text_columns)
