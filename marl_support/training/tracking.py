"""Weights & Biases: online only if the user's settings allow it and the login works; it never prompts."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

lazy import wandb

from marl_support.errors import UserError
from marl_support.llm import redact_secrets
from marl_support.records.tree import Tree
from marl_support.training.settings import WandbSettings

LOGIN_TIMEOUT_SECONDS = 4

type Mode = Literal["online", "offline", "disabled"]
type Media = Callable[[Sequence[Tree]], Mapping[str, Any]]
"""Turns a step's trees into W&B tables and panels, by key."""

_LOCAL_MODES: Mapping[str, Mode] = frozendict(offline="offline", dryrun="offline", disabled="disabled")


def find_login_problem() -> str | None:
    """Why W&B cannot be used online, or None if it finds credentials and the service accepts them in time."""
    wandb.setup()
    if wandb.run is not None:  # The user's own run is active, and `wandb.login` would do nothing.
        return "the active W&B run is offline" if wandb.run.offline or wandb.run.disabled else None
    problem: Future[str | None] = Future()

    def log_in() -> None:
        try:
            problem.set_result(None if wandb.login(prompt=False, verify=True) else "no login was found")
        except Exception:
            problem.set_result("the login was rejected, or the service is unreachable")

    threading.Thread(target=log_in, name="wandb-login", daemon=True).start()
    try:
        return problem.result(LOGIN_TIMEOUT_SECONDS)
    except TimeoutError:
        return f"the service did not respond within {LOGIN_TIMEOUT_SECONDS} s"


def get_user_mode() -> Mode:
    """W&B's own mode, from `WANDB_MODE` or the file that `wandb offline` and `wandb disabled` write."""
    # `wandb.setup` reads them once per process, and they may have changed since.
    current = wandb.Settings()
    current.update_from_system_settings()
    current.update_from_env_vars(dict(os.environ))
    mode = current.mode if current.mode in _LOCAL_MODES else wandb.setup().settings.mode
    return _LOCAL_MODES.get(mode, "online")


def choose_mode(requested: Mode | Literal["auto"]) -> Mode:
    if requested in ("offline", "disabled"):
        return requested
    if (user_mode := get_user_mode()) != "online":
        if requested == "online":
            raise UserError(
                f"wandb.mode=online, but W&B's own mode is {user_mode}. "
                "Unset WANDB_MODE, and run `wandb online` and `wandb login`."
            )
        return user_mode
    if (problem := find_login_problem()) is None:
        return "online"
    if requested == "online":
        raise UserError(f"wandb.mode=online, but {problem}. Run `wandb login`, or set wandb.mode=offline.")
    print(f"W&B is offline: {problem}. `wandb sync` can upload the run later.", file=sys.stderr)
    return "offline"


@contextmanager
def open_wandb_run(
    settings: WandbSettings, config: Mapping[str, Any], run_directory: Path, run_id: str, sweep: str | None
) -> Iterator[Any]:
    """The W&B run, or None when W&B is disabled. An exception marks the run as failed."""
    mode = choose_mode(settings.mode)
    if mode == "disabled":
        yield None
        return
    with _hide_command_line():
        run = wandb.init(
            mode=mode,
            project=settings.project,
            entity=settings.entity,
            id=run_id,
            resume="allow" if mode == "online" else None,
            name=f"{sweep}/{run_directory.name}" if sweep else run_directory.name,
            group=sweep,
            dir=run_directory,
            config=redact_secrets(config),
            reinit="create_new",
            # A saved script or git diff could hold a key.
            settings=wandb.Settings(console="off", quiet=True, silent=mode == "offline", save_code=False),
        )
    with run:
        run.define_metric("*", step_metric="step")
        run.define_metric("warm_start/*", step_metric="warm_start/step")
        yield run


@contextmanager
def _hide_command_line() -> Iterator[None]:
    """W&B records `sys.argv`, which may hold a key, and has no setting to omit it."""
    arguments, sys.argv = sys.argv, sys.argv[:1]
    try:
        yield
    finally:
        sys.argv = arguments


def log_metrics(run: Any, row: Mapping[str, Any]) -> None:
    """The warm start has its own axis. A reward component that is absent from a step is logged as 0."""
    values = {name: value for name, value in row.items() if name != "phase"}
    if row["phase"] == "warm_start":
        values["warm_start/step"] = values.pop("step")
    elif row["phase"] == "train":
        values = {name: 0.0 for name in dict(run.summary) if name.startswith("parts/")} | values
    run.log(values)
