"""Evaluate one team or two on the same scenarios, and store the result."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tqdm import tqdm

from marl_support.envs.protocol import Split
from marl_support.evaluation.episodes import compute_paired_difference, run_episodes
from marl_support.evaluation.metrics import compute_label_scorecards, compute_scorecard
from marl_support.evaluation.resume import (
    is_complete,
    open_output_directory,
    promote_result,
    run_stored_batches,
)
from marl_support.evaluation.settings import EpisodeSettings
from marl_support.policies.base import Team, get_usage
from marl_support.records.evaluation import Evaluation, TeamReport, write_evaluation
from marl_support.records.run import RunFolder, Summary
from marl_support.records.tree import Tree
from marl_support.rollout.env_runner import EnvRunner
from marl_support.rollout.global_random import seed_global_generators


@dataclass(frozen=True)
class EvaluatedTeam:
    name: str
    runner: EnvRunner
    policies: Team
    run_remotely: Callable[[Team, Sequence[int], Split, int | None], Iterable[Tree]] | None = None
    """Runs the episodes on a server in place of `runner`."""


def evaluate_teams(
    teams: Mapping[str, EvaluatedTeam],
    seeds: Sequence[int],
    settings: EpisodeSettings,
    output: RunFolder,
    config: Mapping[str, Any],
) -> tuple[Evaluation, RunFolder]:
    """The result and its directory, which is not `output` if an incomplete repeat has left that as it was."""
    start_time, fingerprint = time.perf_counter(), config["env_fingerprint"]
    directory = open_output_directory(output, config)
    trees = {stage: _run_stage(directory, stage, team, seeds, settings) for stage, team in teams.items()}
    reports = {
        stage: _make_report(team, trees[stage], settings, fingerprint) for stage, team in teams.items()
    }
    difference = compute_paired_difference(trees["team"], trees["against"]) if "against" in trees else None
    evaluation = Evaluation(reports["team"], reports.get("against"), difference)
    summary = Summary(
        status="finished",
        roles=list(teams["team"].runner.env.roles),
        seconds={"evaluation": time.perf_counter() - start_time},
        eval={stage: report.overall.result for stage, report in reports.items()},
        gain=difference,
        env_fingerprint=fingerprint,
        input_hashes=config["input_hashes"],
        team_names={stage: team.name for stage, team in teams.items()},
    )
    write_evaluation(directory, evaluation)
    directory.write_summary(summary)
    if directory is not output and is_complete(summary):
        promote_result(directory, output)
        directory = output
    return evaluation, directory


def _run_stage(
    directory: RunFolder, stage: str, team: EvaluatedTeam, seeds: Sequence[int], settings: EpisodeSettings
) -> list[Tree]:
    run = team.run_remotely or partial(run_episodes, team.runner)

    def run_seeds(batch: Sequence[int], trial: int | None) -> Iterable[Tree]:
        with seed_global_generators(0, trial, *batch):
            return list(run(team.policies, batch, settings.split, trial))

    trees: list[Tree] = []
    error_count = 0
    with tqdm(total=len(seeds) * settings.trials, desc=team.name, unit="episode") as progress:
        for batch in run_stored_batches(
            directory, stage, run_seeds, seeds, settings.trials, settings.batch_size
        ):
            trees += batch
            error_count += sum(tree.failed for tree in batch)
            progress.set_postfix(errors=error_count, refresh=False)
            progress.update(len(batch))
    return trees


def _make_report(
    team: EvaluatedTeam, trees: Sequence[Tree], settings: EpisodeSettings, fingerprint: str | None
) -> TeamReport:
    env = team.runner.env
    overall = compute_scorecard(trees, env.rates, fingerprint, env.get_split_size(settings.split))
    by_label = compute_label_scorecards(trees, env.rates, fingerprint)
    return TeamReport(team.name, overall, by_label, get_usage(env, team.policies))
