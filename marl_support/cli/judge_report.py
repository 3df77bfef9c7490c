"""The part of `marl-support audit` that tests an LLM judge."""

from rich import box
from rich.console import Console
from rich.table import Table

from marl_support.envs.protocol import Environment, Split
from marl_support.llm.event_loop import gather_calls


def show_agreement(console: Console, env: Environment, episodes: int, split: Split) -> None:
    """Print nothing unless `env` has an LLM judge."""
    (report,) = gather_calls([env.measure_judge_agreement(episodes, split)])
    if report is None:
        return
    table = Table("rubric", "agreement", "good passed", "bad failed", "mean error", box=box.MARKDOWN)
    for name, row in report.rubrics.items():
        accuracy = "-" if row.balanced_accuracy is None else f"{row.balanced_accuracy:.2f}"
        counts = f"{row.good_passed}/{row.good}", f"{row.bad_failed}/{row.bad}"
        table.add_row(name, accuracy, *counts, f"{row.mean_error:.2f}")
    console.print(table)
    console.print(
        f"The judge's agreement with ground truth on {episodes - report.lost} episodes "
        f"({report.lost} more lost to failed calls). Guessing gets 0.50."
    )
    console.print(", ".join(f"{name} {count:.0f}" for name, count in env.get_usage().items()))
