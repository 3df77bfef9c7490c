"""`marl-support COMMAND [overrides]`: compose the command's config with Hydra and run it."""

import importlib
import os
import re
import sys
from dataclasses import dataclass, field
from typing import NoReturn

lazy import hydra
lazy from hydra.core.hydra_config import HydraConfig
lazy from hydra.errors import HydraException
lazy from hydra.types import RunMode
lazy from omegaconf import DictConfig
lazy from omegaconf.errors import OmegaConfBaseException

from marl_support.errors import UserError, describe_os_error
lazy from marl_support.api import library_scope
lazy from marl_support.cli.allocator import keep_freed_memory
lazy from marl_support.cli.arguments import prepare_arguments
lazy from marl_support.config.composition import CONFIG_MODULE

COMMANDS = frozendict(
    train="train the team",
    evaluate="measure a team on held-out scenarios",
    compare="compare the variants of a sweep",
    perturb="test whether a team's decisions follow what it is told",
    crossplay="mix the roles of several runs",
    audit="play cheating strategies against the reward",
    export="write a run's team to a directory that stands alone",
    serve="serve an environment or a trained team over HTTP",
    play="take a role in a local web page",
    report="write report.html for a run or a sweep",
    dashboard="publish the W&B dashboard",
)
EXTRAS = frozendict(
    comlrl="backends",
    trl="backends",
    bitsandbytes="quantized",
    openenv="serve",
    fastapi="serve",
    jsonref="serve",
    uvicorn="serve",
    gradio="play",
    wandb_workspaces="dashboard",
)


def main(command: str | None = None) -> None:
    if command is None:
        command = sys.argv.pop(1) if len(sys.argv) > 1 else ""
    if command not in COMMANDS:
        listing = "".join(f"\n  {name:<10} {purpose}" for name, purpose in COMMANDS.items())
        print(f"usage: marl-support COMMAND [setting=value ...] [--help]{listing}")
        sys.exit(0 if command in ("-h", "--help") else 2)
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        sys.argv[1:], swept_names = prepare_arguments(command, sys.argv[1:])
        hydra.main(f"pkg://{CONFIG_MODULE}", command, version_base="1.3")(Job(command, swept_names))()
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        exit_with_message(error)


@dataclass
class Job:
    """One command's task function. Launchers pickle it into other processes."""

    command: str
    swept_names: frozenset[str] = frozenset()
    started_directories: set[str] = field(default_factory=set)
    """submitit pickles a job again to requeue it, so a requeued job finds its own directory here."""

    def __post_init__(self) -> None:
        self.__name__ = self.command

    def __call__(self, cfg: DictConfig) -> None:
        runtime, mode = HydraConfig.get().runtime, HydraConfig.get().mode
        was_restarted = int(os.environ.get("SLURM_RESTART_COUNT", "0")) > 0
        is_requeued = was_restarted or runtime.output_dir in self.started_directories
        self.started_directories.add(runtime.output_dir)
        arguments = (self.swept_names, is_requeued) if self.command == "train" else ()
        keep_freed_memory()
        try:
            with library_scope():
                importlib.import_module(f"marl_support.cli.{self.command}").run(cfg, *arguments)
        except Exception as error:
            # A sweep continues with its other jobs, and Hydra then names the one that failed.
            if mode == RunMode.MULTIRUN:
                raise
            exit_with_message(error)


def exit_with_message(error: Exception) -> NoReturn:
    """Exit with one line when the mistake is the user's. A bug keeps its traceback."""
    cause: BaseException = error
    while cause.__cause__ and not isinstance(cause, UserError | ModuleNotFoundError):
        cause = cause.__cause__
    if isinstance(cause, UserError):
        message = str(cause)
    elif isinstance(cause, ModuleNotFoundError) and cause.name in EXTRAS:
        message = f"This needs {cause.name}. In the checkout, run: pip install '.[{EXTRAS[cause.name]}]'"
    elif isinstance(error, HydraException | OmegaConfBaseException):
        first_part = re.split(r"\n+(?:Config search path|\s+object_type|See https)", str(error))[0]
        message = " ".join(first_part.split())
    elif isinstance(error, OSError) and error.errno is not None:
        message = describe_os_error(error)
    else:
        raise error
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)
