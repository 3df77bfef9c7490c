"""`backend=trl`: TRL's GRPOTrainer. This module loads without torch, so that validation is quick."""

lazy import torch

from marl_support.algorithms.base import Algorithm
from marl_support.backends.limits import list_trained_role_settings, validate_requirements
from marl_support.errors import UserError
from marl_support.rollout.env_runner import EnvRunner
from marl_support.training.backend import StepCallback
from marl_support.training.settings import TrainSettings
lazy from marl_support.backends.trl_trainer import run_trl
lazy from marl_support.policies.lineup import Lineup


class TrlBackend:
    def validate_settings(self, settings: TrainSettings, runner: EnvRunner, algorithm: Algorithm) -> None:
        requirements = {
            "one trained role, with roles.ROLE.kind=scripted for the others": (
                len(list_trained_role_settings(settings, runner.env.roles)) == 1
            ),
            "algorithm=magrpo, which for one role is GRPO": settings.algorithm.name == "magrpo",
            "joint_mode=aligned": settings.joint_mode == "aligned",
            "branch_turns=1": algorithm.get_branching().count_branching_turns(runner.max_turns) == 1,
            "early_termination_threshold=null": settings.early_termination_threshold is None,
        }
        validate_requirements(settings, runner.env.roles, requirements)
        if settings.device != "cpu" and (gpu_count := torch.cuda.device_count()) > 1:
            raise UserError(
                f"backend=trl needs one visible GPU, and sees {gpu_count}. Set CUDA_VISIBLE_DEVICES=0."
            )

    def run_rl(
        self,
        settings: TrainSettings,
        runner: EnvRunner,
        algorithm: Algorithm,
        lineup: Lineup,
        on_step: StepCallback,
    ) -> None:
        run_trl(settings, runner, algorithm.get_branching().generations, lineup, on_step)
