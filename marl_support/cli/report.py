"""`marl-support report`: write report.html for a run or a sweep, and its tables if asked."""

from omegaconf import DictConfig
from pydantic import BaseModel

from marl_support.analysis.report import write_report
from marl_support.config.env_factory import to_dict
from marl_support.errors import UserError


class ReportSettings(BaseModel, extra="forbid", coerce_numbers_to_str=True):
    run: str | None
    csv: bool


def run(cfg: DictConfig) -> None:
    settings = ReportSettings(**to_dict(cfg))
    if settings.run is None:
        raise UserError("Name a run or a sweep: marl-support report run=DIRECTORY")
    report = write_report(settings.run, with_tables=settings.csv)
    print(report)
    if settings.csv:
        print(report.parent / "tables")
