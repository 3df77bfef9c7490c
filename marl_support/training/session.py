"""Open a run's directory, load its team, run it, and leave it saved however it ends."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from marl_support import distributed
from marl_support.algorithms.base import Algorithm
from marl_support.engine.devices import resolve_device
from marl_support.envs import plugins
from marl_support.envs.protocol import Split
from marl_support.errors import UserError
from marl_support.evaluation.episodes import get_held_out_seeds
from marl_support.policies.lineup import Lineup, build_lineup
from marl_support.policies.settings import RoleSettings
from marl_support.policies.team_interface import describe_team_interface, write_team_interface
from marl_support.records.run import RunFolder, Summary
from marl_support.rollout.env_runner import EnvRunner
from marl_support.rollout.global_random import seed_global_generators
from marl_support.training import checkpoint, nano, output_directory, tracking, warm_start
from marl_support.training.actors import Actors
from marl_support.training.backend import Backend
from marl_support.training.conversations import Conversation
from marl_support.training.prompt_lengths import validate_scenario_lengths
from marl_support.training.recorder import RunRecorder
from marl_support.training.roles import get_adapter_names, list_trained_roles
from marl_support.training.run import StopRequested, TrainingRun
from marl_support.training.settings import TrainSettings
from marl_support.training.signals import catch_stop_signals


@dataclass
class TrainingSession:
    """Validated settings and inputs, from which a run is built."""

    settings: TrainSettings
    runner: EnvRunner
    roles: Mapping[str, RoleSettings]
    algorithm: Algorithm
    backend: Backend | None
    conversations: Sequence[Conversation] | None
    config: Mapping[str, Any]
    input_hashes: Mapping[str, str]

    def execute(
        self,
        run_directory: Path,
        sweep: str | None,
        on_end: Callable[[Path], object] | None,
        media: tracking.Media | None,
    ) -> Summary:
        with ExitStack() as stack:
            settings = self.settings
            stack.enter_context(distributed.join_process_group(resolve_device(settings.device)))
            # A default output_dir holds each process's own start time.
            run = RunFolder(distributed.broadcast_object(run_directory))
            stored = None
            if distributed.is_main_process():
                stack.enter_context(output_directory.lock_directory(run.path))
                output_directory.validate_run_directory(run, self.config, self.input_hashes, settings.resume)
                stored = run.summary() if settings.resume and run.exists() else None
            stored = distributed.broadcast_object(stored)
            if stored and self._is_complete(stored, run):
                return stored

            stack.enter_context(seed_global_generators(settings.seed))
            training = self._build_run(run, stored)
            recorder = training.recorder
            if distributed.is_main_process():
                self._prepare_directory(recorder)
            try:
                if distributed.is_main_process():
                    run_id = str(recorder.summary.wandb_id)
                    tracker = tracking.open_wandb_run(settings.wandb, self.config, run.path, run_id, sweep)
                    recorder.wandb, training.media = stack.enter_context(tracker), media
                    self._print_plan(training)
                with catch_stop_signals() as training.stop_event:
                    training.run_phases()
            except StopRequested:
                pass
            except BaseException as error:
                recorder.record_failure(error)
                raise
            if on_end and distributed.is_main_process():
                on_end(run.path)
            return distributed.broadcast_object(recorder.summary)

    def _is_complete(self, stored: Summary, run: RunFolder) -> bool:
        return (
            stored.status == "finished"
            and stored.steps >= self.settings.count_planned_steps(stored)
            and run.config().get("select_step", "last") == self.settings.select_step
        )

    def _build_run(self, run: RunFolder, stored: Summary | None) -> TrainingRun:
        """Load the team, and restore the last checkpoint if there is one."""
        settings, env = self.settings, self.runner.env
        saved = checkpoint.read_progress(run) if stored else None
        if stored and not saved and (stored.steps or stored.status == "finished"):
            raise UserError(f"Cannot resume output_dir={run.path}: checkpoints/last.safetensors is missing.")
        progress = saved or checkpoint.Progress(Summary(roles=list(env.roles), wandb_id=secrets.token_hex(6)))
        if stored:  # summary.json may be newer than the checkpoint.
            progress.summary.wandb_id, progress.summary.setting_changes = (
                stored.wandb_id,
                stored.setting_changes,
            )
        lineup = build_lineup(
            settings,
            self.roles,
            env,
            lambda: self._find_nano_directory(run),
            get_adapter_names(settings, self.roles),
            stored.models if stored else {},
        )
        with_references = bool(settings.kl_coef) or settings.lineup.freezes_partners
        actors = Actors(lineup, list_trained_roles(self.roles), with_references, settings.max_grad_norm)
        owners: dict[str, checkpoint.Stateful] = {"actors": actors}
        if not self.backend:
            with plugins.wrap_user_errors(self.algorithm.create_state):
                self.algorithm.create_state(env.roles, actors.policies, settings.lora)
            owners["algorithm"] = self.algorithm
        self._validate_lengths(lineup)
        env.prepare()
        examples = warm_start.collect_calibration_examples(self.runner, settings.warm_start.teacher)
        actors.enable_speculation(examples)
        if settings.optimizer == "muon":
            actors.switch_to_muon(examples or warm_start.list_first_prompts(self.runner))
        if saved:
            checkpoint.load_checkpoint(run, owners)
        self._update_summary(progress, lineup)
        recorder = RunRecorder(run, progress, lineup, owners)
        actors.before_update = recorder.begin_update
        return TrainingRun(
            settings,
            self.runner,
            self.roles,
            self.algorithm,
            lineup,
            actors,
            recorder,
            self.conversations,
            self.backend,
        )

    def _find_nano_directory(self, run: RunFolder) -> Path:
        """The run's own copy, or that of the run that it starts from, or else the cached model."""
        runs = [run, RunFolder(self.settings.init_from)] if self.settings.init_from else [run]
        copies = (one.base for one in runs if one.base.exists())
        return next(copies, None) or nano.get_cached_model(self.settings, self.runner.env)

    def _validate_lengths(self, lineup: Lineup) -> None:
        """Check every row of a dataset that the run can use. Generated scenarios are not checked."""
        env, settings = self.runner.env, self.settings.eval
        counts: dict[Split, int] = {"validation": settings.every_episodes if settings.every else 0}
        counts[settings.split] = max(counts.get(settings.split, 0), settings.episodes)
        seeds: dict[Split, Sequence[int]] = {"train": range(env.get_split_size("train") or 0)}
        seeds |= {
            split: get_held_out_seeds(env, split, count)
            for split, count in counts.items()
            if env.get_split_size(split)
        }
        validate_scenario_lengths(self.runner, lineup.lora, seeds)
        warm_start.validate_conversation_lengths(self.conversations or (), lineup.lora)

    def _update_summary(self, progress: checkpoint.Progress, lineup: Lineup) -> None:
        summary = progress.summary
        if summary.env_fingerprint != self.runner.env_fingerprint:
            # Validation in another environment cannot choose the best step. Its adapters stay.
            progress.kept_steps += [] if summary.best_step is None else [summary.best_step]
            progress.best_validation = summary.best_step = None
            progress.validated_step = progress.validated_step if summary.env_fingerprint is None else None
        summary.status, summary.error = "running", None
        summary.env_fingerprint, summary.input_hashes = self.runner.env_fingerprint, dict(self.input_hashes)
        summary.adapters, summary.models = dict(lineup.adapters), dict(lineup.model_records)

    def _prepare_directory(self, recorder: RunRecorder) -> None:
        run, summary, env = recorder.run, recorder.summary, self.runner.env
        if run.config_file.exists():
            summary.setting_changes += output_directory.list_setting_changes(
                run.config(), self.config, summary.steps
            )
        run.write_config(self.config)
        run.write_summary(summary)
        output_directory.rewind_to_checkpoint(run, summary.steps, recorder.progress.metrics_bytes)
        recorder.lineup.copy_nano(run.base)
        write_team_interface(run, describe_team_interface(env))
        output_directory.copy_inputs(run, {name: env.input_files[name] for name in env.stored_inputs})

    def _print_plan(self, training: TrainingRun) -> None:
        settings, trained = self.settings, training.actors.adapters
        dtypes = ", ".join(sorted({record.dtype for record in training.lineup.model_records.values()}))
        print(f"Training {', '.join(trained)} on {resolve_device(settings.device)} in {dtypes}.")
        if settings.warm_start.steps and (
            skipped := [r for r in trained if r not in training.warm_start_roles]
        ):
            print(
                f"The loaded adapters of {', '.join(skipped)} skip the warm start. "
                "Set warm_start.train_loaded_adapters=true to include them."
            )
        if settings.eval.every and self.runner.env.get_split_size("validation") == 0:
            print("This environment has no validation split, so there is no validation during training.")
