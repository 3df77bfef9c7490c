"""Plotly figures of runs: learning curves with bands over seeds, and held-out comparisons."""

import html
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import plotly.graph_objects as go
from plotly.colors import hex_to_rgb, qualitative
from plotly.subplots import make_subplots

from marl_support.analysis.runs import Runs
from marl_support.errors import UserError

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", *qualitative.Dark24]
DASHES = ["solid", "7px,4px", "2px,3px"]
"""Roles often share a value, and a solid line would hide the one below it."""
STAGE_COLOURS = {"untrained": "#b8bec6", "warm start": "#e69f00", "trained": COLOURS[0]}
MAX_FACET_COLUMNS = 3
LABEL_WIDTH, TICK_WIDTH = 34, 20
"""Characters per line, so that a chart fits a 375 px window."""
LEGEND_LINE_HEIGHT = 19
AXIS = {"gridcolor": "#e8eaed", "zerolinecolor": "#c9ced4", "automargin": True, "title": {"standoff": 6}}
TEMPLATE = go.layout.Template(
    layout={
        "font": dict(family="system-ui, sans-serif", size=12, color="#1f2933"),  # noqa: C408
        "title": {"x": 0.01, "font": {"size": 14}},
        "margin": {"l": 45, "r": 20, "t": 45, "b": 40},
        "xaxis": AXIS,
        "yaxis": AXIS,
        "hoverlabel": {"namelength": -1},
    }
)


def _format_label(text: object, width: int = LABEL_WIDTH) -> str:
    """Wrap and escape `text`. Plotly interprets tags, including links, in every label."""
    return "<br>".join(html.escape(line, quote=False) for line in textwrap.wrap(str(text), width))


def list_metrics(runs: Runs) -> list[str]:
    numbers = runs.metrics.select_dtypes("number").dropna(axis="columns", how="all")
    return [name for name in numbers.columns if name != "step"]


def over_seeds(runs: Runs, metric: str, points: int = 500) -> pd.DataFrame:
    """A metric's mean, minimum and maximum over each group's seeds, averaged into at most `points` bins.

    A bin runs from `step` to `last_step`. A seed that was run twice counts once.
    """
    if metric not in (names := list_metrics(runs)):
        raise UserError(f"No run logged {metric!r}. The metrics are: {', '.join(names) or 'none'}.")
    rows = runs.metrics[["group", "run", "step", metric]].dropna()
    rows = rows[~rows["run"].isin(runs.duplicates)]
    ranks = rows["step"].rank(method="dense") - 1
    bins = rows.groupby(ranks // (ranks.max() // points + 1))["step"]
    rows = rows.assign(step=bins.transform("min"), last_step=bins.transform("max"))
    by_run = rows.groupby(["group", "step", "last_step", "run"])[metric].mean()
    table = by_run.groupby(["group", "step", "last_step"]).agg(["mean", "min", "max", "count"]).reset_index()
    return table[["group", "step", "mean", "min", "max", "count", "last_step"]]


def _build_line(rows: pd.DataFrame, name: str, style_index: int, in_legend: bool) -> list[go.Scatter]:
    colour, dash = COLOURS[style_index % len(COLOURS)], DASHES[style_index % len(DASHES)]
    shared = {"x": rows["step"].to_numpy(), "legendgroup": name, "name": _format_label(name)}
    traces = []
    if rows["count"].max() > 1:
        edge = shared | {"mode": "lines", "line_width": 0, "showlegend": False, "hoverinfo": "skip"}
        shade = "rgba({}, {}, {}, 0.18)".format(*hex_to_rgb(colour))
        traces.append(go.Scatter(y=rows["min"].to_numpy("float32"), **edge))
        traces.append(go.Scatter(y=rows["max"].to_numpy("float32"), fill="tonexty", fillcolor=shade, **edge))
    line = go.Scatter(
        y=rows["mean"].to_numpy("float32"),
        customdata=rows["last_step"].to_numpy() if (rows["last_step"] > rows["step"]).any() else None,
        mode="lines+markers" if len(rows) <= 30 else "lines",
        line={"color": colour, "width": 1.8, "dash": dash},
        marker_size=5,
        showlegend=in_legend,
        hovertemplate="step %{x}: %{y:.3~f}",
        **shared,
    )
    return [*traces, line]


def learning_curves(
    runs: Runs, metrics: str | Sequence[str] | Mapping[str, str], title: str = "", points: int = 500
) -> go.Figure:
    """Metrics by step. A line is the mean over a group's seeds, and its band runs from lowest to highest.

    With one group, each metric is a line. With several, each metric is a panel and each group a line.
    A mapping gives each metric a label.
    """
    names = [metrics] if isinstance(metrics, str) else list(metrics)
    labels = [metrics[name] for name in names] if isinstance(metrics, Mapping) else names
    groups = list(dict.fromkeys(runs.groups.values()))
    panel_count = len(names) if len(groups) > 1 else 1
    column_count = min(panel_count, MAX_FACET_COLUMNS)
    row_count = -(-panel_count // column_count)
    headings = list(map(_format_label, labels)) if panel_count > 1 else None
    figure = make_subplots(row_count, column_count, subplot_titles=headings, vertical_spacing=0.3 / row_count)
    in_legend: set[str] = set()
    # A role keeps its colour in every chart.
    order = groups if len(groups) > 1 else runs.roles if set(labels) <= set(runs.roles) else labels
    for index, (metric, label) in enumerate(zip(names, labels, strict=True)):
        row, column = divmod(index % panel_count, column_count)
        for group, rows in over_seeds(runs, metric, points).groupby("group"):
            name = str(group) if len(groups) > 1 else label
            traces = _build_line(rows, name, order.index(name), name not in in_legend)
            traces[-1].meta = {"group": group, "metric": metric}
            figure.add_traces(traces, rows=row + 1, cols=column + 1)
            in_legend.add(name)
    figure.update_xaxes(title_text="step", row=row_count)
    if runs.metrics.loc[runs.metrics[names].notna().any(axis="columns"), "step"].max() <= 10:
        figure.update_xaxes(dtick=1)
    figure.update_annotations(font_size=12)
    title = title or ", ".join(labels)
    return _apply_style(figure, title, 230 * row_count, panel_count > 1, show_legend=in_legend != {title})


def compare_runs(runs: Runs, measure: str | None = None) -> go.Figure:
    """Held-out `success` or `score` for each group and team, with the scripted players as dotted lines.

    A bar is the mean over seeds and a dot is one seed. A single run's success has its 95% interval.
    The default `measure` is `success` if every result has one, so that no run is left out.
    """
    results = runs.results[~runs.results["duplicate"]]
    measure = measure or ("success" if results["success"].notna().all() else "score")
    if measure not in ("success", "score") or results[measure].isna().all():
        raise UserError(f"These runs have no held-out {measure}. Evaluated runs have a score.")
    # A result from before a run's environment changed gets its own row, so that it is never averaged.
    outdated = results["env_fingerprint"] != results["run"].map(runs.fingerprints)
    suffix = (" earlier environment " + results["env_fingerprint"].str[:8]).where(outdated, "")
    groups = (results["group"] + suffix).map(lambda group: _format_label(group, TICK_WIDTH))
    results = results.assign(group=groups)
    teams, baselines = results[~results["baseline"]], results[results["baseline"]].dropna(subset=measure)
    figure = go.Figure()
    for index, (team, rows) in enumerate(teams.groupby("team", sort=False)):
        colour = STAGE_COLOURS.get(str(team), COLOURS[index % len(COLOURS)])
        figure.add_traces(_build_bars(rows, str(team), measure, colour))
    for player, rows in baselines.groupby("team"):
        _add_baseline(
            figure, _format_label(player), rows.groupby("group")[measure].mean(), set(teams["group"])
        )
    figure.update_layout(barmode="group", scattermode="group", scattergap=0.2, bargap=0.2)
    figure.update_yaxes(autorange="reversed", showticklabels=teams["group"].nunique() > 1, type="category")
    figure.update_yaxes(ticklabelstandoff=6)
    if measure == "success":
        figure.update_xaxes(range=[0, 1.04], tickformat=".0%")
    label_lines = 1 + max((group.count("<br>") for group in teams["group"]), default=0)
    height = 70 + teams["group"].nunique() * max(26 * teams["team"].nunique(), 18 * label_lines)
    return _apply_style(figure, f"Held-out {measure}", height, has_headings=True, show_legend=True)


def _add_baseline(figure: go.Figure, player: str, by_group: pd.Series, groups: set[str]) -> None:
    """Draw one line if this baseline has the same value in every group, or else a marker per group."""
    if by_group.round(6).nunique() == 1 and groups <= set(by_group.index):
        note = {"text": player, "yanchor": "bottom", "xanchor": "center"}
        line = {"dash": "dot", "color": "#52606d", "width": 1}
        figure.add_vline(by_group.iloc[0], line=line, annotation=note, annotation_position="top")
    else:
        marker = {"symbol": "diamond", "size": 9, "color": COLOURS[len(figure.data) % 2 + 2]}
        position = {"x": by_group, "y": by_group.index, "orientation": "h", "offsetgroup": "scripted"}
        figure.add_scatter(mode="markers", marker=marker, name=player, **position)


def _build_bars(rows: pd.DataFrame, team: str, measure: str, colour: str) -> list[Any]:
    by_group = rows.groupby("group", sort=False)
    means = by_group[[measure, "low", "high"]].mean()
    counts = " to ".join(map(str, sorted({rows["episodes"].min(), rows["episodes"].max()})))
    name = _format_label(f"{team} ({counts} episodes)")
    shared = {"orientation": "h", "offsetgroup": team, "legendgroup": team, "name": name}
    missing = means[measure].isna().map({True: f"no {measure} defined", False: ""})
    bar = go.Bar(x=means[measure].fillna(0), y=means.index, text=missing, marker_color=colour, **shared)
    if len(rows) > len(means):
        dots = {"color": "#1f2933", "size": 7, "line": {"color": "white", "width": 1}}
        seeds = {"x": rows[measure], "y": rows["group"], "hovertext": rows["run"].map(_format_label)}
        return [bar, go.Scatter(mode="markers", marker=dots, showlegend=False, **seeds, **shared)]
    if measure == "success":
        above, below = means["high"] - means[measure], means[measure] - means["low"]
        bar.update(error_x={"array": above, "arrayminus": below, "thickness": 1, "color": "#1f2933"})
    return [bar]


def _apply_style(
    figure: go.Figure, title: str, height: int, has_headings: bool, show_legend: bool
) -> go.Figure:
    """Put the title above a plot of `height` pixels, and the legend below, where it has the full width."""
    title = _format_label(title, LABEL_WIDTH + 6)
    top = 40 + 22 * has_headings + 18 * title.count("<br>")
    names = [trace.name for trace in figure.data if trace.showlegend is not False and show_legend]
    # The most lines that the legend can need. Short names share a line in the narrowest window.
    columns = 2 if all(len(name) <= LABEL_WIDTH // 2 for name in names) else 1
    legend_height = LEGEND_LINE_HEIGHT * -(-sum(name.count("<br>") + 1 for name in names) // columns)
    legend = {
        "orientation": "h",
        "xref": "container",
        "x": 0.02,
        "yref": "container",
        "y": 0,
        "yanchor": "bottom",
    }
    return figure.update_layout(
        template=TEMPLATE,
        title={"text": title, "yref": "container", "y": 1, "yanchor": "top", "pad": {"t": 12}},
        height=top + height + legend_height,
        margin_t=top,
        showlegend=show_legend,
        legend=legend | {"tracegroupgap": 0, "font_size": 11, "maxheight": legend_height + 30},
    )
