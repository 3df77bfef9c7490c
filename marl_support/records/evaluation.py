"""`evaluation.json`: the full result of `evaluate`."""

import msgspec
from msgspec import Struct

from marl_support.records.run import FORMAT_VERSION, Difference, Result, RunFolder, write_atomically


class Rate(Struct):
    """`count` out of `out_of`. `value` and `interval` are None when the occasion never arose."""

    value: float | None
    count: int
    out_of: int
    interval: tuple[float, float] | None


class Scorecard(Struct):
    result: Result
    pass_k: dict[int, float]
    rates: dict[str, Rate]
    facts: dict[str, float]
    """The environment's counts, as means per episode."""
    causes: dict[str, int] = {}
    """The number of failed episodes with each `cause_kind`."""


class TeamReport(Struct):
    name: str
    overall: Scorecard
    by: dict[str, dict[str, Scorecard]]
    """By label, such as `task`, and then by its value."""
    usage: dict[str, float]
    """API calls and tokens since the command last started."""


class Evaluation(Struct):
    team: TeamReport
    against: TeamReport | None = None
    difference: Difference | None = None
    """`team` minus `against`."""
    format_version: int = FORMAT_VERSION


def write_evaluation(directory: RunFolder, evaluation: Evaluation) -> None:
    write_atomically(directory.evaluation_file, msgspec.json.format(msgspec.json.encode(evaluation)) + b"\n")
