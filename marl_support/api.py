"""Train and evaluate from Python. The commands call the same functions."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from marl_support.config.composition import compose
from marl_support.config.env_factory import normalize_invocation
from marl_support.config.invocation import Invocation
from marl_support.config.resume import record_group_choices
from marl_support.config.validation import describe_validation_error
from marl_support.errors import UserError, describe_os_error
from marl_support.llm import event_loop_scope
from marl_support.records.evaluation import Evaluation
from marl_support.records.run import RunFolder, Summary
lazy from marl_support.analysis.panels import build_media
lazy from marl_support.analysis.report import write_report
lazy from marl_support.backends import load_backend
lazy from marl_support.config.evaluation_plan import plan_evaluation
lazy from marl_support.config.training_plan import plan_training
lazy from marl_support.evaluation.team_evaluation import evaluate_teams
lazy from marl_support.training.conversations import write_conversations
lazy from marl_support.training.train import train


@dataclass(frozen=True)
class TrainingResult:
    """A training run. `marl_support.analysis.load(result.output_directory)` reads its tables."""

    output_directory: Path
    summary: Summary | None
    """The content of `summary.json`, or None after a dry run."""


@dataclass(frozen=True)
class EvaluationResult:
    """An evaluation, with the content of its `summary.json` and `evaluation.json`."""

    output_directory: Path
    summary: Summary
    evaluation: Evaluation


def train_team(**settings: Any) -> TrainingResult:
    """Train a team with the settings of `marl-support train`.

    Give a group by name (`model="nano"`), and a section as a dict (`eval={"episodes": 4}`) or by dotted name.
    A function, an `Environment`, a list of rows or a `datasets.Dataset` can stand wherever the command takes
    an import path or a file.

    Raises `UserError` for a bad setting or input. Ctrl-C saves the run and then raises `KeyboardInterrupt`.
    """
    with library_scope():
        invocation = compose("train", settings)
        directory = Path(str(invocation.values["output_dir"])).expanduser()
        if not invocation.is_given("output_dir"):
            directory = _find_unused_directory(directory)
        result = run_training(invocation, directory.absolute())
    if result.summary and result.summary.status == "stopped":
        raise KeyboardInterrupt(
            f"Stopped and saved. Continue with resume=True, output_dir={str(directory)!r}."
        )
    return result


def evaluate_team(team: str | Path | TrainingResult = "expert", **settings: Any) -> EvaluationResult:
    """Evaluate `team` on held-out scenarios with the settings of `marl-support evaluate`.

    `team` and `against` each name a scripted player, `untrained`, `api` or a run's directory, or are a
    result of `train_team`. Settings are given as for `train_team`, and a mistake raises `UserError`.
    """
    named = {
        name: value.output_directory if isinstance(value, TrainingResult) else value
        for name, value in {"team": team, **settings}.items()
    }
    with library_scope():
        return run_evaluation(compose("evaluate", named))


def run_training(
    invocation: Invocation, directory: Path, sweep: str | None = None, start_if_missing: bool = False
) -> TrainingResult:
    """`sweep` names the W&B group. With `start_if_missing`, `resume=true` may start a new run."""
    plan = plan_training(normalize_invocation(invocation), directory)
    settings, runner, run = plan.settings, plan.runner, RunFolder(directory)
    with record_group_choices(run, plan.group_choices):
        summary = train(
            settings,
            runner,
            directory,
            plan.config,
            backend=load_backend(settings),
            sweep=sweep,
            start_if_missing=start_if_missing,
            # The lambdas defer the imports of pandas and plotly until the settings are validated.
            on_end=lambda path: write_report(path),
            media=lambda trees: build_media(trees),
        )
    return TrainingResult(directory, summary)


def run_evaluation(invocation: Invocation) -> EvaluationResult:
    plan = plan_evaluation(normalize_invocation(invocation))
    output = RunFolder(plan.output_directory.expanduser())
    evaluation, directory = evaluate_teams(plan.teams, plan.seeds, plan.settings.eval, output, plan.config)
    if plan.settings.conversations != "none":
        successful_only = plan.settings.conversations == "successful"
        write_conversations(directory.trees("team"), directory.conversations_file, successful_only)
    return EvaluationResult(directory.path, directory.summary(), evaluation)


@contextmanager
def library_scope() -> Iterator[None]:
    """Find the user's modules in the working directory, raise `UserError` for mistakes, and clean up."""
    working_directory = str(Path.cwd())
    is_added = working_directory not in sys.path
    if is_added:
        sys.path.append(working_directory)
    try:
        with event_loop_scope():
            yield
    except ValidationError as error:
        raise UserError(describe_validation_error(error)) from None
    except OSError as error:
        if error.errno is None:
            raise
        raise UserError(describe_os_error(error)) from error
    finally:
        if is_added and working_directory in sys.path:
            sys.path.remove(working_directory)


def _find_unused_directory(directory: Path) -> Path:
    """The default name is the time, which two calls can share."""
    candidate, number = directory, 1
    while candidate.exists():
        number += 1
        candidate = directory.with_name(f"{directory.name}_{number}")
    return candidate
