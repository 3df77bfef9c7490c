"""Read run directories as tables, plots and an HTML report."""

from marl_support.analysis.comparison import Comparison, compare
from marl_support.analysis.comparison_output import plot_comparison, write_comparison
from marl_support.analysis.figures import compare_runs, learning_curves, over_seeds
from marl_support.analysis.report import write_report
from marl_support.analysis.runs import Runs, load
from marl_support.analysis.tables import export_csv
from marl_support.analysis.view import TreeView

__all__ = [
    "Comparison",
    "Runs",
    "TreeView",
    "compare",
    "compare_runs",
    "export_csv",
    "learning_curves",
    "load",
    "over_seeds",
    "plot_comparison",
    "write_comparison",
    "write_report",
]
