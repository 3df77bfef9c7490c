"""Reject settings that do not fit the environment or the launcher, before any model loads."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path

from marl_support.algorithms.base import Algorithm
from marl_support.engine.settings import check_adapter_name
from marl_support.envs.protocol import Environment
from marl_support.errors import UserError
from marl_support.policies.base import make_scripted_team
from marl_support.policies.settings import SHARED_ADAPTER, RoleSettings
from marl_support.rollout.env_runner import EnvRunner
from marl_support.training.roles import list_trained_roles, list_warm_start_roles, resolve_roles
from marl_support.training.settings import TrainSettings

logger = logging.getLogger(__name__)
SHARED_ROLE_SETTINGS = ("model", "adapter", "learning_rate", "lora_rank")
"""Roles that share an adapter must agree on these."""


def validate_settings(settings: TrainSettings, runner: EnvRunner, algorithm: Algorithm) -> None:
    env = runner.env
    _validate_role_names(settings.roles, env)
    roles = resolve_roles(settings, env.roles)
    _validate_roles(roles, env)
    _validate_lineup(settings, roles, algorithm)
    algorithm.validate_settings(runner)
    _validate_tree_size(settings, runner, algorithm)
    _validate_warm_start(settings, roles, env)
    _validate_splits(settings, env)
    _validate_launcher(settings.device)
    if runner.max_turns < env.min_turns:
        logger.warning(
            f"num_turns={runner.max_turns} is too few for some scenarios: an expert can need {env.min_turns}."
        )


def _validate_role_names(entries: Mapping[str, RoleSettings], env: Environment) -> None:
    reserved = {"critic_team", f"{SHARED_ADAPTER}_reference"}
    reserved |= {other for name in env.roles for other in (f"critic_{name}", f"{name}_reference")}
    for name in env.roles:
        check_adapter_name(name)
        if name in reserved:
            raise UserError(f"The role name {name!r} is that of a critic or a KL reference. Rename the role.")
    for name, role in entries.items():
        ignorable = [RoleSettings(), *[RoleSettings(kind="scripted")] * role.optional]
        if name not in env.roles and role.model_copy(update={"api": {}, "optional": False}) not in ignorable:
            raise UserError(f"roles.{name} is set, but this environment's roles are {', '.join(env.roles)}.")


def _validate_roles(roles: Mapping[str, RoleSettings], env: Environment) -> None:
    for name, role in roles.items():
        if role.kind == "scripted" or role.trains[0] > 0:
            make_scripted_team(env, role.player)
        if role.adapter and not Path(role.adapter).is_dir():
            raise UserError(f"roles.{name}.adapter={role.adapter} is not a directory.")
        if role.adapter and role.lora_rank:
            raise UserError(
                f"roles.{name}.lora_rank has no effect on a loaded adapter, which has its own rank."
            )
        unused = [] if role.kind == "trained" else ["learning_rate", "lora_rank"]
        unused += ["model", "adapter", "temperature"] if role.kind in ("scripted", "api") else []
        if setting := next((setting for setting in unused if getattr(role, setting)), None):
            raise UserError(f"roles.{name}.{setting} has no effect with roles.{name}.kind={role.kind}.")
    if not list_trained_roles(roles):
        raise UserError("No role is trained. Set roles.ROLE.kind=trained, or use `marl-support evaluate`.")


def _validate_lineup(
    settings: TrainSettings, roles: Mapping[str, RoleSettings], algorithm: Algorithm
) -> None:
    lineup, trained = settings.lineup, list_trained_roles(roles)
    if lineup.freezes_partners and algorithm.uses_buffer:
        raise UserError(
            f"lineup=frozen_partners divides each step's trees among the roles, but "
            f"algorithm={settings.algorithm.name} learns from one buffer. Use algorithm=magrpo or a relative."
        )
    if not lineup.shares_adapter:
        return
    if SHARED_ADAPTER in roles.keys() - trained:
        raise UserError(f"lineup={lineup.name} names its adapter {SHARED_ADAPTER!r}. Rename that role.")
    for setting in SHARED_ROLE_SETTINGS:
        if len({getattr(roles[name], setting) for name in trained}) > 1:
            raise UserError(
                f"lineup={lineup.name} has one adapter, so roles.ROLE.{setting} must be the same for "
                f"{', '.join(trained)}."
            )


def _validate_tree_size(settings: TrainSettings, runner: EnvRunner, algorithm: Algorithm) -> None:
    branching, turns = algorithm.get_branching(), runner.max_turns
    leaves = branching.get_max_leaves(len(runner.env.roles), turns)
    if leaves > settings.max_leaves:
        raise UserError(
            f"A tree could have {leaves:,} leaves (G={branching.generations}, {settings.joint_mode}, "
            f"branching on {branching.count_branching_turns(turns)} turns), "
            f"and max_leaves is {settings.max_leaves:,}. "
            "Lower branch_turns, num_turns or num_generations."
        )


def _validate_warm_start(
    settings: TrainSettings, roles: Mapping[str, RoleSettings], env: Environment
) -> None:
    warm_start = settings.warm_start
    if warm_start.dataset is not None:
        if not warm_start.steps:
            raise UserError("warm_start.dataset has no effect with warm_start.steps=0. Raise the steps.")
    elif list_warm_start_roles(settings, roles) and warm_start.teacher not in env.players:
        teachers = f", or warm_start.teacher to one of: {', '.join(env.players)}" if env.players else ""
        raise UserError(
            f"There is no player {warm_start.teacher!r} to imitate here. "
            f"Set warm_start.steps=0, or warm_start.dataset=FILE{teachers}."
        )


def _validate_splits(settings: TrainSettings, env: Environment) -> None:
    if env.get_split_size("validation") != 0:
        if settings.select_step == "best" and not settings.eval.every:
            raise UserError("select_step=best chooses by validation. Set eval.every=N.")
    elif settings.select_step == "best" or settings.eval.split == "validation":
        setting = "select_step=best" if settings.select_step == "best" else "eval.split=validation"
        raise UserError(
            f"{setting} needs a validation split, and this environment has none. "
            "With env=custom, set env.validation_dataset=FILE or env.validation_share=0.1."
        )


def _validate_launcher(device: str) -> None:
    uses_gpu = device.startswith("cuda") or (device == "auto" and os.environ.get("CUDA_VISIBLE_DEVICES"))
    if uses_gpu and os.environ.get("SUBMITIT_EXECUTOR") == "local":
        raise UserError(
            "submitit's local launcher hides the GPUs, or gives every job GPU 0. "
            "Use hydra/launcher=parallel, or device=cpu."
        )
    if int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1 and "WORLD_SIZE" not in os.environ:
        raise UserError(
            "srun started several tasks, and each would train the same run alone. "
            "Start one task on each node, and let it run torchrun."
        )
