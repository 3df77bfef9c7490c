"""report.html: one file with a run's or a sweep's results, curves, transcripts and trees."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from plotly.offline import get_plotlyjs

from marl_support.analysis.comparison import compare
from marl_support.analysis.figures import compare_runs, learning_curves, list_metrics
from marl_support.analysis.overview import (
    build_comparison_table,
    build_result_table,
    describe_comparison,
    describe_run,
)
from marl_support.analysis.runs import Runs, load
from marl_support.analysis.selection import count_failures, encode_script_data, select_pairs, select_trees
from marl_support.analysis.tables import export_csv
from marl_support.analysis.view import render_template
from marl_support.errors import UserError
from marl_support.records.run import write_atomically

MAX_BYTES = 9_500_000
MAX_PAIR_BYTES = 600_000
CURVE_POINTS = 1000
"""The points of one metric, shared between the runs."""
DATA_TAG = b'<script id="data" type="application/json">'
REPORT_MARKERS = (b"<b>marl-support</b>", DATA_TAG)
"""Every report holds these, whichever release wrote it."""
TABLE_HEADER = "run,group,".encode("utf-8-sig")
TABLES = ("results", "metrics", "trees", "nodes", "samples", "branches", "parts")
STAGE_BY_PHASE = frozendict(train="train", eval="validation")
"""The stage of the trees behind each phase's metrics. The warm start stores none."""
TEAM_CHARTS = {
    "Success": {"success": "training", "eval/success": "validation"},
    "Score": {"score": "training", "eval/score": "validation"},
}
# A chart's section, its title, and its metrics' pattern, whose group labels a line. `ROLE` is any role.
CHART_PATTERNS = [
    ("reward", "Reward components", r"parts/(?!penalty/)(.+)"),
    ("reward", "Penalties", r"parts/penalty/(.+)"),
    ("reward", "Return from each turn", r"(turn_\d+)/expected_return"),
    ("reward", "Reward in each turn", r"(turn_\d+)/reward_mean"),
    ("roles", "Reward", r"(ROLE)/reward"),
    ("roles", "Fraction of tied groups", r"(ROLE)/tied_share"),
    ("roles", "Entropy", r"(ROLE)/entropy"),
    ("roles", "KL from the reference", r"(ROLE)/kl"),
    ("roles", "Loss", r"(ROLE)/loss"),
    ("roles", "Samples", r"(ROLE)/samples"),
    ("more", "Warm-start loss", r"warm_start/(ROLE)/loss"),
    ("more", "Gradient norm", r"(ROLE)/grad_norm"),
    ("more", "Critic loss", r"critic/(.+)/loss"),
]


class Chart(NamedTuple):
    section: str
    title: str
    labels: dict[str, str]
    """Each line's label, by metric name."""


def _list_charts(runs: Runs) -> list[Chart]:
    """Every logged metric, in a chart of its kind or else in its own. In a sweep, each line is a group."""
    names = list_metrics(runs)
    charts = [
        Chart("team", title, {name: label for name, label in labels.items() if name in names})
        for title, labels in TEAM_CHARTS.items()
    ]
    roles = "|".join(map(re.escape, runs.roles)) or "[^/]+"
    for section, title, pattern in CHART_PATTERNS:
        matches = (re.fullmatch(pattern.replace("ROLE", roles), name) for name in names)
        charts.append(Chart(section, title, {match[0]: match[1] for match in matches if match}))
    if len(set(runs.groups.values())) > 1:
        charts = [
            Chart(section, f"{title}: {label}", {name: label})
            for section, title, labels in charts
            for name, label in labels.items()
        ]
    drawn = {name for chart in charts for name in chart.labels}
    charts += [Chart("more", name, {name: name}) for name in names if name not in drawn]
    return [chart for chart in charts if chart.labels]


def _build_figures(runs: Runs) -> list[dict[str, Any]]:
    figures = [] if runs.results["baseline"].all() else [("results", compare_runs(runs))]
    points = max(20, CURVE_POINTS // len(runs.directories))
    figures += [
        (section, learning_curves(runs, labels, title, points))
        for section, title, labels in _list_charts(runs)
    ]
    return [
        {"section": section, "figure": msgspec.json.decode(figure.to_json())} for section, figure in figures
    ]


def _map_metrics_to_stages(runs: Runs) -> dict[str, str]:
    counts = runs.metrics.groupby("phase")[list_metrics(runs)].count()
    return {
        str(name): stage
        for phase, stage in reversed(STAGE_BY_PHASE.items())
        if phase in counts.index
        for name, count in counts.loc[phase].items()
        if count
    }


def _compare_variants(runs: Runs) -> dict[str, Any]:
    comparison = compare(runs, strict=False)
    table = build_comparison_table(comparison)
    return {"findings": describe_comparison(comparison), "table": table, "notes": comparison.notes}


def _check_replaceable(path: Path, markers: tuple[bytes, ...]) -> None:
    if path.exists() and not all(map(path.read_bytes().__contains__, markers)):
        raise UserError(f"{path} was not written by marl-support, so it is not replaced. Move or rename it.")


def write_report(directory: str | Path, max_bytes: int = MAX_BYTES, with_tables: bool = False) -> Path:
    """Write report.html, and with `with_tables` tables/*.csv, into a run's or a sweep's directory.

    Trees fill the part of `max_bytes` that the rest of the report leaves.
    """
    directory = Path(directory).expanduser()
    runs, path = load(directory), directory / "report.html"
    table_paths = {name: directory / "tables" / f"{name}.csv" for name in TABLES if with_tables}
    _check_replaceable(path, REPORT_MARKERS)
    for table_path in table_paths.values():
        _check_replaceable(table_path, (TABLE_HEADER,))
    is_sweep = len(runs.directories) > 1
    shell = render_template(
        "report.html",
        title=directory.resolve().name,
        is_sweep=is_sweep,
        descriptions={run: describe_run(runs, run) for run in runs.directories},
        runs=runs,
        comparison=is_sweep and _compare_variants(runs),
        result_table=build_result_table(runs),
        settings=runs.settings[runs.varied] if is_sweep else runs.settings,
        plotly=get_plotlyjs(),
    ).encode()
    data: dict[str, Any] = {
        "figures": _build_figures(runs),
        "stage_by_metric": _map_metrics_to_stages(runs),
        "pairs": select_pairs(runs, MAX_PAIR_BYTES),
        "steps": count_failures(runs),
        "trees": [],
    }
    data["trees"] = select_trees(runs, max_bytes - len(shell) - len(encode_script_data(data)))
    write_atomically(path, shell.replace(DATA_TAG, DATA_TAG + encode_script_data(data), 1))
    for name, table_path in table_paths.items():
        export_csv(getattr(runs, name), table_path)
    return path
