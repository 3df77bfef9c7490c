"""`marl-support perturb`."""

from omegaconf import DictConfig

from marl_support.cli.study_output import Block, print_blocks, reject_existing_output, store_report
from marl_support.config.invocation import Invocation, read_invocation
from marl_support.config.study_plan import plan_replays
from marl_support.config.teams import UNTRAINED, build_team
from marl_support.config.validation import select_settings
from marl_support.errors import UserError
from marl_support.evaluation.perturbation import PerturbationReport, run_perturbation_tests
from marl_support.evaluation.study_settings import PerturbSettings
from marl_support.records.evaluation import Rate

FILE_NAMES = ("perturbation.json", "perturbation.md")


def run(cfg: DictConfig) -> None:
    run_invocation(read_invocation("perturb", cfg))


def run_invocation(invocation: Invocation) -> None:
    settings = select_settings(PerturbSettings, invocation.values)
    reject_existing_output(settings, FILE_NAMES)
    (setup,), seeds = plan_replays(invocation, settings, [settings.team])
    if setup.runner.uses_llm:
        raise UserError(
            "judge and customer have no effect: perturb uses the rules and the scripted customer."
        )
    if settings.step is not None and (setup.run is None or setup.name == UNTRAINED):
        raise UserError(f"step has no effect: team={setup.name} is not a training run.")
    report = run_perturbation_tests(setup.runner, build_team(setup, settings.step), seeds, settings.split)
    blocks = [f"{settings.team} on {report.episodes} {settings.split} scenarios", *format_report(report)]
    print_blocks(blocks)
    print(f"Stored in {store_report(report, blocks, settings.output_dir, FILE_NAMES)}")


def format_report(report: PerturbationReport) -> list[Block]:
    blocks: list[Block] = ["This environment lists no perturbations."]
    if report.channels:
        header = ["Channel", "Should change", "Changed", "Correctly", "Should hold", "Held", "Correctly"]
        rows = [
            [
                channel,
                *(str(each.changed.out_of), _format_rate(each.changed), _format_rate(each.changed_correctly)),
                *(str(each.held.out_of), _format_rate(each.held), _format_rate(each.held_correctly)),
            ]
            for channel, each in report.channels.items()
        ]
        blocks = [[header, *rows]]
    blocks.append(f"{report.not_fixed.out_of} of the unchanged episodes failed.")
    if report.failures:
        rates = [*report.fixed_by.items(), ("no single role", report.not_fixed)]
        rows = [[role, str(rate.count), _format_rate(rate)] for role, rate in rates]
        blocks.append([["Fixed by the expert as", "Episodes", "Fraction"], *rows])
    if report.errors:
        blocks.append(f"{report.errors} replays are left out after a failed API call.")
    return blocks


def _format_rate(rate: Rate) -> str:
    if rate.value is None or rate.interval is None:
        return "-"
    return "{:.1%} ({:.1%} to {:.1%})".format(rate.value, *rate.interval)
