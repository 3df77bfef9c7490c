"""A run's held-out evaluations and periodic validation."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from marl_support import distributed
from marl_support.envs.protocol import Split
from marl_support.evaluation.episodes import compute_result, get_held_out_seeds, run_episode_batches
from marl_support.policies.base import Team, make_scripted_team
from marl_support.policies.lineup import Lineup
from marl_support.records.run import Result
from marl_support.records.tree import Tree
from marl_support.rollout.env_runner import EnvRunner
from marl_support.rollout.global_random import seed_global_generators
from marl_support.training import metrics
from marl_support.training.display import STAGE_TITLES, ProgressBar
from marl_support.training.recorder import RunRecorder
from marl_support.training.settings import EvalSettings
from marl_support.training.time_estimate import TimeEstimate

BASELINE_PLAYERS = ("novice", "expert")


@dataclass
class Evaluator:
    settings: EvalSettings
    runner: EnvRunner
    lineup: Lineup
    recorder: RunRecorder
    time_estimate: TimeEstimate

    def _run_episodes(
        self, team: Team, split: Split, episodes: int, step: int, bar_title: str = ""
    ) -> list[Tree]:
        """Greedy episodes, divided among the processes."""
        seeds = distributed.get_local_shard(get_held_out_seeds(self.runner.env, split, episodes))
        self.runner.env.set_training_step(step)
        trees: list[Tree] = []
        with (
            self.recorder.measure_time("evaluation"),
            seed_global_generators(0, split, distributed.get_rank()),
            ProgressBar(
                bar_title, len(seeds), visible=bool(bar_title) and distributed.is_main_process()
            ) as bar,
        ):
            # The bar moves by batch, or its first estimate would take a batch's time for an episode's.
            for batch in run_episode_batches(self.runner, team, seeds, split):
                trees += batch
                bar.advance(len(batch), self.time_estimate.format_remaining())
            return distributed.gather_objects(trees)

    def _run_lineup(
        self, split: Split, episodes: int, step: int, bar_title: str = "", is_typical: bool = True
    ) -> list[Tree]:
        start, tokens_before = time.perf_counter(), self.lineup.count_tokens()
        trees = self._run_episodes(self.lineup.team, split, episodes, step, bar_title)
        seconds = time.perf_counter() - start
        self.time_estimate.record_sampling(self.lineup.count_tokens() - tokens_before, seconds)
        if is_typical:
            self.time_estimate.record_work("evaluation", len(trees), seconds)
        return trees

    def _compute_result(self, trees: Sequence[Tree]) -> Result:
        split_size = self.runner.env.get_split_size(self.settings.split)
        return compute_result(trees, self.runner.env_fingerprint, split_size)

    def has_current_result(self, stage: str) -> bool:
        result = self.recorder.summary.eval.get(stage)
        return result is not None and result.env_fingerprint == self.runner.env_fingerprint

    def evaluate_stage(self, stage: str, step: int, is_brief: bool = False) -> None:
        """Replace the stage's result with that of the current weights.

        A brief evaluation is of a team that has learned nothing, whose episodes are untypically long.
        """
        settings, recorder = self.settings, self.recorder
        episodes = min(settings.episodes, settings.untrained_episodes) if is_brief else settings.episodes
        title = f"Evaluating ({STAGE_TITLES[stage]})"
        if trees := self._run_lineup(settings.split, episodes, step, title, is_typical=not is_brief):
            result = self._compute_result(trees)
            recorder.write_trees(stage, step, trees, replace=True)
            recorder.summary.eval[stage], recorder.summary.gain = result, None
            if recorder.wandb:
                recorder.wandb.summary.update(metrics.format_result(f"held_out/{stage}/", result))

    def evaluate_baselines(self) -> None:
        env, summary = self.runner.env, self.recorder.summary
        for name in filter(env.players.__contains__, BASELINE_PLAYERS):
            team = make_scripted_team(env, name)
            if trees := self._run_episodes(team, self.settings.split, self.settings.episodes, summary.steps):
                summary.baselines[name] = self._compute_result(trees)

    def validate_if_due(self, is_last_step: bool) -> None:
        """Validate at step 0, every `eval.every` steps and at the end. Keep the best step's adapters."""
        recorder, every = self.recorder, self.settings.every
        progress, step = recorder.progress, recorder.summary.steps
        if not every or progress.validated_step == step or (step % every and not is_last_step):
            return
        if not (trees := self._run_lineup("validation", self.settings.every_episodes, step)):
            return
        row = metrics.compute_validation_metrics(trees)
        quality = row.get("eval/success", 0.0), row["eval/score"]
        recorder.begin_update()
        recorder.write_trees("validation", step, trees)
        if progress.best_validation is None or quality >= progress.best_validation:
            recorder.save_snapshot()
            progress.best_validation, recorder.summary.best_step = quality, step
        progress.validated_step = step
        recorder.log_metrics("eval", step, row)
