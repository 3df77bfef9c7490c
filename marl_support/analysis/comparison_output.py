"""Write a comparison as Markdown, CSV and LaTeX tables and as a vector figure."""

import io
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

lazy import matplotlib as mpl
lazy from matplotlib.figure import Figure

from marl_support.analysis.comparison import Comparison
from marl_support.analysis.tables import export_csv
from marl_support.records.run import write_atomically

FILE_NAMES = tuple(f"comparison.{suffix}" for suffix in ("md", "csv", "tex", "pdf", "svg"))
COLOUR = "#0072b2"

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}", "\n": " "}
)


def format_cells(comparison: Comparison) -> list[list[str]]:
    """The header and the rows as plain text. Success is in percent, and its differences in points."""
    scale, digits = (100, 1) if comparison.metric == "success" else (1, 3)

    def format_estimate(value: float | None, low: float | None, high: float | None, sign: str = "") -> str:
        if value is None:
            return ""
        if low is None or high is None:
            return f"{scale * value:{sign}z.{digits}f}"
        # Rounding must not print an interval of no width.
        shown = next((n for n in range(digits, 12) if round(scale * low, n) != round(scale * high, n)), 12)
        middle, lower, upper = (f"{scale * number:{sign}z.{shown}f}" for number in (value, low, high))
        return f"{middle} ({lower} to {upper})"

    rows = [
        [
            *(row.variant, str(row.seed_count), str(row.scenario_count)),
            format_estimate(row.mean, row.low, row.high),
            "baseline"
            if row.is_baseline
            else format_estimate(row.difference, row.difference_low, row.difference_high, "+"),
            _format_probability(row.probability_better),
        ]
        for row in comparison.rows
    ]
    return [["Variant", "Seeds", "Scenarios", *_get_axis_labels(comparison), "P(better)"], *rows]


def _get_axis_labels(comparison: Comparison) -> tuple[str, str]:
    return (
        ("Success (%)", "Difference (points)") if comparison.metric == "success" else ("Score", "Difference")
    )


def _format_probability(probability: float | None) -> str:
    if probability is None:
        return ""
    return ">0.99" if probability > 0.99 else "<0.01" if probability < 0.01 else f"{probability:.2f}"


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]|&$~]|<(?!\d)|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def format_markdown_table(cells: Sequence[Sequence[str]]) -> str:
    """The first row is the header, and the first column holds labels."""
    header, *rows = (f"| {' | '.join(map(escape_markdown, row))} |\n" for row in cells)
    return "".join([header, f"|---|{'--:|' * (len(cells[0]) - 1)}\n", *rows])


def _get_caption(comparison: Comparison) -> list[str]:
    return ["Means over seeds, with 95% intervals that count both seeds and scenarios.", *comparison.notes]


def format_markdown(comparison: Comparison) -> str:
    caption = "\n\n".join(map(escape_markdown, _get_caption(comparison)))
    return f"{format_markdown_table(format_cells(comparison))}\n{caption}\n"


def format_latex(comparison: Comparison) -> str:
    """A `tabular` for the booktabs package. The notes follow it as comments."""

    def format_row(cells: Sequence[str]) -> str:
        label, *numbers = (cell.translate(_LATEX_ESCAPES) for cell in cells)
        return " & ".join([label, *(re.sub(r"[-+](?=\d)", r"$\g<0>$", cell) for cell in numbers)]) + r" \\"

    header, *rows = map(format_row, format_cells(comparison))
    comments = [f"% {' '.join(sentence.split())}" for sentence in _get_caption(comparison)]
    lines = [
        r"\begin{tabular}{lrrrrr}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join([*lines, *comments, ""])


def plot_comparison(comparison: Comparison) -> Figure:
    """Each variant's seeds, mean and interval, beside its difference from the baseline."""
    rows, scale = comparison.rows, 100 if comparison.metric == "success" else 1
    labels = [textwrap.fill(row.variant, 32) for row in rows]
    row_height = 0.12 + 0.16 * max((label.count("\n") + 1 for label in labels), default=1)
    figure = Figure(figsize=(6.5, 0.9 + row_height * len(rows)), layout="constrained")
    panel_count = 2 if any(row.difference is not None for row in rows) else 1
    panels = figure.subplots(1, panel_count, sharey=True, squeeze=False)[0]
    for index, row in enumerate(rows):
        seed_means = [scale * mean for mean in row.seed_means]
        panels[0].plot(seed_means, [index + 0.22] * len(seed_means), "|", color="0.45", markersize=4)
        estimates = [(row.mean, row.low, row.high), (row.difference, row.difference_low, row.difference_high)]
        for panel, (value, low, high) in zip(panels, estimates, strict=False):
            if low is not None and high is not None:
                panel.hlines(index, scale * low, scale * high, color=COLOUR, linewidth=1.5)
            if value is not None:
                panel.plot(scale * value, index, "o", color=COLOUR, markersize=4.5)
        if row.is_baseline and panel_count == 2:
            panels[1].annotate(
                "baseline", (0, index), (4, 0), textcoords="offset points", va="center", size=8
            )
    for panel, label in zip(panels, _get_axis_labels(comparison), strict=False):
        panel.set_xlabel(label, size=9)
        panel.tick_params(labelsize=8, left=False)
        panel.spines[["top", "right", "left"]].set_visible(False)
        panel.grid(axis="x", color="0.92")
        panel.set_axisbelow(True)
    if panel_count == 2:
        panels[1].axvline(0, color="0.3", linewidth=0.8)
    panels[0].set_yticks(range(len(rows)), labels, parse_math=False)
    panels[0].set_ylim(len(rows) - 0.4, -0.5)
    return figure


def write_comparison(comparison: Comparison, output_directory: str | Path) -> list[Path]:
    """Write the files of `FILE_NAMES`, and return their paths."""
    paths = markdown, csv, latex, *figure_paths = [Path(output_directory) / name for name in FILE_NAMES]
    write_atomically(markdown, format_markdown(comparison).encode())
    write_atomically(latex, format_latex(comparison).encode())
    table = comparison.table.assign(metric=comparison.metric)
    export_csv(table.assign(seed_means=[str(list(row.seed_means)) for row in comparison.rows]), csv)
    figure = plot_comparison(comparison)
    # Publishers reject Type 3 fonts. With no date and a fixed salt, equal results give equal files.
    with mpl.rc_context({"pdf.fonttype": 42, "svg.hashsalt": "comparison"}):
        for path, date_key in zip(figure_paths, ("CreationDate", "Date"), strict=True):
            content = io.BytesIO()
            figure.savefig(content, format=path.suffix[1:], metadata={date_key: None})
            write_atomically(path, content.getvalue())
    return paths
