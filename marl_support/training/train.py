"""The entry point of training. torch is imported only after the settings and inputs are validated."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from marl_support import distributed
from marl_support.algorithms.registry import build_algorithm
from marl_support.errors import UserError
from marl_support.records.hashing import hash_path, hash_values
from marl_support.records.run import RunFolder, Summary
from marl_support.rollout.env_runner import EnvRunner
from marl_support.training import display, output_directory
from marl_support.training.backend import Backend
from marl_support.training.conversations import read_conversations
from marl_support.training.roles import get_adapter_files, list_warm_start_roles, resolve_roles
from marl_support.training.settings import TrainSettings
from marl_support.training.validation import validate_settings
lazy from marl_support.training.estimate import estimate_run_size
lazy from marl_support.training.session import TrainingSession
lazy from marl_support.training.tracking import Media


def train(
    settings: TrainSettings,
    runner: EnvRunner,
    run_directory: Path,
    config_to_store: Mapping[str, Any],
    *,
    backend: Backend | None = None,
    sweep: str | None = None,
    start_if_missing: bool = False,
    on_end: Callable[[Path], object] | None = None,
    media: Media | None = None,
) -> Summary | None:
    """Train or resume the run in `run_directory`. A dry run prints its estimate and returns None.

    `backend` replaces the native RL step. `sweep` names the sweep in the parent directory. With
    `start_if_missing`, `resume=true` may find no run. The main process calls `on_end` while W&B is open.
    """
    algorithm = build_algorithm(settings)
    validate_settings(settings, runner, algorithm)
    if backend:
        backend.validate_settings(settings, runner, algorithm)
    roles = resolve_roles(settings, runner.env.roles)
    input_hashes = {**runner.input_hashes}
    input_hashes |= {name: hash_path(path) for name, path in get_adapter_files(roles).items()}
    conversations = None
    if (dataset := settings.warm_start.dataset) is not None:
        conversations = read_conversations(dataset, runner, list_warm_start_roles(settings, roles))
        input_hashes["warm_start.dataset"] = hash_values([one.examples for one in conversations])
    if settings.dry_run:
        display.print_pairs("Dry run", estimate_run_size(settings, runner))
        return None

    run = RunFolder(run_directory)
    try:
        if settings.resume and not (start_if_missing or output_directory.has_run_files(run)):
            raise UserError(
                f"There is no run in {run.path} to resume. Check output_dir, or omit resume=true."
            )
        if distributed.is_first_rank():
            output_directory.validate_run_directory(run, config_to_store, input_hashes, settings.resume)
        session = TrainingSession(
            settings, runner, roles, algorithm, backend, conversations, config_to_store, input_hashes
        )
        return session.execute(run.path, sweep, on_end, media)
    except OSError as error:
        if error.errno is None:
            raise
        advice = " Its last checkpoint is intact: fix this, then set resume=true." * run.checkpoints.is_dir()
        raise UserError(f"Training in output_dir={run.path} failed: {error}.{advice}") from error
