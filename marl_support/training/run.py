"""The phases of a run: evaluate, imitate, evaluate, reinforce, evaluate."""

import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from marl_support import distributed
from marl_support.algorithms.base import Algorithm
from marl_support.algorithms.learner import get_schedule_factor
from marl_support.evaluation.episodes import compute_paired_difference, get_held_out_seeds
from marl_support.policies.base import get_usage
from marl_support.policies.lineup import Lineup
from marl_support.policies.settings import RoleSettings
from marl_support.policies.stored import get_snapshot_directory
from marl_support.rollout.env_runner import EnvRunner
from marl_support.rollout.global_random import seed_global_generators
from marl_support.training import metrics, tracking, warm_start
from marl_support.training.actors import Actors
from marl_support.training.backend import Backend
from marl_support.training.conversations import Conversation
from marl_support.training.display import ProgressBar
from marl_support.training.evaluator import Evaluator
from marl_support.training.recorder import RunRecorder
from marl_support.training.rl_step import RlTrainer, StepResult
from marl_support.training.roles import list_warm_start_roles
from marl_support.training.settings import TrainSettings
from marl_support.training.time_estimate import TimeEstimate

TYPICAL_TURNS = 3
"""An episode's length, for the time estimate of a buffer that has not been filled yet."""


class StopRequested(Exception):
    """A signal asked the run to stop, and it has been saved."""


@dataclass
class TrainingRun:
    settings: TrainSettings
    runner: EnvRunner
    roles: Mapping[str, RoleSettings]
    algorithm: Algorithm
    lineup: Lineup
    actors: Actors
    recorder: RunRecorder
    conversations: Sequence[Conversation] | None = None
    backend: Backend | None = None
    media: tracking.Media | None = None
    stop_event: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        self.progress, self.summary = self.recorder.progress, self.recorder.summary
        self.warm_start_roles = list_warm_start_roles(self.settings, self.roles)
        self.has_loaded_adapters = any(self.roles[role].adapter for role in self.actors.adapters)
        self.start_stage = "warm_start" if self.warm_start_roles or self.has_loaded_adapters else "untrained"
        self.time_estimate = self._plan_work()
        self.evaluator = Evaluator(
            self.settings.eval, self.runner, self.lineup, self.recorder, self.time_estimate
        )

    def run_phases(self) -> None:
        if self.warm_start_roles and not self.has_loaded_adapters:
            self._evaluate_before_rl("untrained", is_brief=True)
        if self.warm_start_roles:
            self._run_warm_start()
        if not self.summary.steps:
            self.recorder.save_snapshot()
        self._evaluate_before_rl(self.start_stage)
        self._run_rl()
        self._finish()

    def _reach_safe_point(self, save: bool) -> None:
        """Between updates, save the run if `save`. Raise `StopRequested` after a signal to any process."""
        if distributed.all_reduce_sum(self.stop_event.is_set()):
            self.summary.status = "stopped"
            self.recorder.save_run()
            raise StopRequested
        if save:
            self.recorder.save_run()

    def _evaluate_before_rl(self, stage: str, is_brief: bool = False) -> None:
        """A resumed run has this result already. If the environment has changed, it is evaluated again."""
        if self.evaluator.has_current_result(stage):
            return
        if not (self.summary.steps or (stage == "untrained" and self.progress.warm_start_steps)):
            self.evaluator.evaluate_stage(stage, 0, is_brief)
        elif self.settings.eval.episodes:
            with self.lineup.preserve_weights():
                if self._load_weights_before_rl(stage):
                    self.evaluator.evaluate_stage(stage, 0, is_brief)
        self._reach_safe_point(save=stage == "warm_start")

    def _load_weights_before_rl(self, stage: str) -> bool:
        """Return whether the run still has the stage's weights. Format 1 with `kl_coef=0` has not."""
        snapshot = get_snapshot_directory(self.recorder.run, 0)
        if stage == "untrained":
            self.actors.zero_adapters()
        elif self.actors.get_references():
            self.actors.copy_references_to_adapters()
        elif snapshot.exists():
            self.lineup.load_adapters(snapshot)
        else:
            return False
        return True

    def _run_warm_start(self) -> None:
        settings, seed, first_step = (
            self.settings.warm_start,
            self.settings.seed,
            self.progress.warm_start_steps,
        )
        source = warm_start.ExampleSource(
            settings, self.runner, self.warm_start_roles, seed, self.conversations
        )
        self.runner.env.set_training_step(0)
        with ProgressBar("Warm start", settings.steps, first_step, distributed.is_main_process()) as bar:
            for step in range(first_step, settings.steps):
                start = time.perf_counter()
                factor = get_schedule_factor(
                    step, settings.steps, warm_start.WARMUP_SHARE, warm_start.DECAY_SHARE
                )
                # Every process builds all the examples, so they share the seed.
                with (
                    self.recorder.measure_time("warm_start"),
                    seed_global_generators(seed, "warm_start", step),
                ):
                    examples = source.get_examples(step)
                    losses = self.actors.update_by_imitation(examples, settings.learning_rate * factor)
                self.progress.warm_start_steps = done = step + 1
                for learner in self.actors.learners.values() if done == settings.steps else ():
                    learner.reset_for_rl()
                row = {f"warm_start/{role}/loss": loss for role, loss in losses.items()}
                self.recorder.log_metrics("warm_start", done, row)
                self.time_estimate.record_work("warm_start", settings.episodes, time.perf_counter() - start)
                bar.advance(1, self.time_estimate.format_remaining())
                self._reach_safe_point(save=done % self.settings.checkpoint_every == 0)

    def _run_rl(self) -> None:
        settings, summary = self.settings, self.summary
        self.evaluator.validate_if_due(summary.steps >= settings.count_planned_steps(summary))
        tie_monitor = metrics.TieMonitor(list(self.actors.adapters) if distributed.is_main_process() else [])
        bar = ProgressBar(
            "RL", settings.count_planned_steps(summary), summary.steps, distributed.is_main_process()
        )
        step_start = time.perf_counter()

        def complete_step(result: StepResult) -> None:
            nonlocal step_start
            row = self._record_step(result, time.perf_counter() - step_start)
            tie_monitor.check_step(row)
            bar.total = settings.count_planned_steps(summary)
            scores = (f"{name}={row[name]:.2f}" for name in ("success", "score") if name in row)
            bar.advance(1, *scores, self.time_estimate.format_remaining())
            self.evaluator.validate_if_due(summary.steps >= bar.total)
            self._reach_safe_point(save=summary.steps % settings.checkpoint_every == 0)
            self.runner.env.set_training_step(summary.steps)
            step_start = time.perf_counter()

        self.runner.env.set_training_step(summary.steps)
        with bar:
            if self.backend:
                with seed_global_generators(settings.seed):
                    self.backend.run_rl(settings, self.runner, self.algorithm, self.lineup, complete_step)
                return
            trainer = RlTrainer(settings, self.runner, self.lineup, self.actors, self.algorithm)
            while summary.steps < (step_count := settings.count_planned_steps(summary)):
                with seed_global_generators(settings.seed, "rl", summary.steps, distributed.get_rank()):
                    result = trainer.run_step(summary.steps, step_count, self.progress.trees)
                complete_step(result)

    def _record_step(self, result: StepResult, seconds: float) -> dict[str, float]:
        settings, summary, progress, recorder = self.settings, self.summary, self.progress, self.recorder
        env, trees = self.runner.env, result.trees
        recorder.begin_update()
        summary.steps += 1
        summary.tokens += result.token_count
        progress.trees += len(trees)
        summary.seconds["rl"] = progress.tree_seconds = progress.tree_seconds + seconds
        summary.seconds_per_tree = progress.tree_seconds / progress.trees
        recorder.write_trees("train", summary.steps, trees)
        if settings.keep_every and summary.steps % settings.keep_every == 0:
            self._keep_current_step()
        every = settings.wandb.trees_every
        if recorder.wandb and self.media and every and (summary.steps == 1 or summary.steps % every == 0):
            recorder.wandb.log({"step": summary.steps, **self.media(trees)})
        row = {
            **result.metrics,
            **metrics.compute_tree_metrics(trees, env.roles, env.channels),
            **distributed.all_reduce_metrics(get_usage(env, self.lineup.team)),
            "tokens": summary.tokens,
            "throughput/seconds_per_tree": seconds / len(trees),
            "throughput/tokens_per_second": result.token_count / seconds,
        }
        recorder.log_metrics("train", summary.steps, row)
        self.time_estimate.record_work("rl", len(trees), seconds)
        self.time_estimate.remaining |= self._count_remaining_work(progress.trees / summary.steps)
        return row

    def _keep_current_step(self) -> None:
        self.recorder.save_snapshot()
        self.progress.kept_steps = sorted({*self.progress.kept_steps, self.summary.steps})

    def _finish(self) -> None:
        summary, run = self.summary, self.recorder.run
        selected_step = summary.best_step if self.settings.select_step == "best" else None
        if selected_step is None:
            self.evaluator.evaluate_stage("trained", summary.steps)
        else:
            self._keep_current_step()
            with self.lineup.preserve_weights():
                self.lineup.load_adapters(get_snapshot_directory(run, selected_step))
                self.evaluator.evaluate_stage("trained", selected_step)
        stages = ("trained", self.start_stage)
        if distributed.is_main_process() and all(map(self.evaluator.has_current_result, stages)):
            summary.gain = compute_paired_difference(*(list(run.trees(stage)) for stage in stages))
        self.evaluator.evaluate_baselines()
        summary.status = "finished"
        self.recorder.save_run(selected_step)

    def _count_remaining_work(self, trees_per_step: float) -> dict[str, float]:
        """The RL trees and the evaluation episodes from the current RL step to the end."""
        env, settings = self.runner.env, self.settings.eval
        steps = max(self.settings.count_planned_steps(self.summary) - self.summary.steps, 0)
        # Before the first step, a token budget leaves the number of steps unknown.
        is_known = self.summary.steps or not self.settings.rl_tokens
        validations = 0 if not settings.every else 1 + (steps // settings.every if is_known else 1)
        episodes = validations * len(get_held_out_seeds(env, "validation", settings.every_episodes))
        evaluations = 1 if self.summary.steps else 2
        episodes += evaluations * len(get_held_out_seeds(env, settings.split, settings.episodes))
        return {"rl": steps * trees_per_step, "evaluation": episodes}

    def _plan_work(self) -> TimeEstimate:
        settings, max_turns = self.settings, self.runner.max_turns
        branching = self.algorithm.get_branching().approximate_without_merging()
        max_leaves = branching.get_max_leaves(len(self.roles), max_turns)
        trees_per_step: float = settings.trees_per_step
        if self.algorithm.uses_buffer:
            trees_per_step = settings.rollout_buffer_size / min(max_turns, TYPICAL_TURNS) / max_leaves
        warm_start_steps = settings.warm_start.steps - self.progress.warm_start_steps
        work = {"warm_start": warm_start_steps * settings.warm_start.episodes if self.warm_start_roles else 0}
        remaining_tokens = settings.rl_tokens and max(settings.rl_tokens - self.summary.tokens, 1)
        return TimeEstimate(work | self._count_remaining_work(trees_per_step), max_leaves, remaining_tokens)
