"""`marl-support crossplay`."""

from omegaconf import DictConfig

from marl_support.analysis import load
from marl_support.cli.study_output import Block, print_blocks, reject_existing_output, store_report
from marl_support.config.invocation import Invocation, read_invocation
from marl_support.config.study_plan import plan_replays
from marl_support.config.teams import build_team
from marl_support.config.validation import select_settings
from marl_support.errors import UserError
from marl_support.evaluation.cross_play import CrossPlayReport, run_cross_play
from marl_support.evaluation.study_settings import CrossPlaySettings
from marl_support.records.run import Result

FILE_NAMES = ("cross_play.json", "cross_play.md")


def run(cfg: DictConfig) -> None:
    run_invocation(read_invocation("crossplay", cfg))


def run_invocation(invocation: Invocation) -> None:
    settings = select_settings(CrossPlaySettings, invocation.values)
    if not settings.run:
        raise UserError("Name a sweep or several runs: marl-support crossplay run=DIRECTORY")
    reject_existing_output(settings, FILE_NAMES)
    runs = load(*([settings.run] if isinstance(settings.run, str) else settings.run))
    paths = {name: str(run.path) for name, run in runs.directories.items() if run.adapters.is_dir()}
    if len(paths) < 2:
        raise UserError(
            f"Cross-play needs at least 2 training runs, and run={settings.run} has {len(paths)}."
        )
    setups, seeds = plan_replays(invocation, settings, list(paths.values()))
    teams = {name: build_team(setup) for name, setup in zip(paths, setups, strict=True)}
    report = run_cross_play(setups[0].runner, teams, seeds, settings.split)
    blocks = [f"Each cell is over {len(seeds)} {settings.split} scenarios.", *format_report(report)]
    print_blocks(blocks)
    print(f"Stored in {store_report(report, blocks, settings.output_dir, FILE_NAMES)}")


def format_report(report: CrossPlayReport) -> list[Block]:
    numbers = [f"#{number}" for number in range(1, len(report.teams) + 1)]
    blocks: list[Block] = ["A row supplies the named role, and a column supplies all other roles."]
    for role, matrix in report.matrices.items():
        rows = zip(numbers, report.teams, matrix, strict=True)
        blocks.append(
            [[role, *numbers], *([f"{n}: {team}", *map(_format_result, row)] for n, team, row in rows)]
        )
    blocks.append(
        f"Self-play: {_format_result(report.self_play)}. Cross-play: {_format_result(report.cross_play)}."
    )
    if difference := report.difference:
        blocks.append(
            "Cross-play minus self-play, {}: {:+.3f} (95% interval {:+.3f} to {:+.3f}).".format(
                difference.measure, difference.mean, *difference.interval
            )
        )
    if errors := report.self_play.errors + report.cross_play.errors:
        blocks.append(f"{errors} episodes are left out after a failed API call or a reward of None.")
    return blocks


def _format_result(result: Result) -> str:
    return f"{result.score:.3f}" if result.success is None else f"{result.success:.1%}"
