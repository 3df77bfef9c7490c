"""`backend=comlrl`: stock CoMLRL's trainers. This module loads without torch, so that validation is quick."""

from marl_support.algorithms.base import Algorithm
from marl_support.backends.limits import list_trained_role_settings, validate_requirements
from marl_support.rollout.env_runner import EnvRunner
from marl_support.training.backend import StepCallback
from marl_support.training.settings import TrainSettings
lazy from marl_support.backends.comlrl_trainer import run_comlrl
lazy from marl_support.policies.lineup import Lineup


class ComlrlBackend:
    def validate_settings(self, settings: TrainSettings, runner: EnvRunner, algorithm: Algorithm) -> None:
        branching, has_critic, roles = algorithm.get_branching(), algorithm.uses_buffer, runner.env.roles
        branches_every_turn = branching.count_branching_turns(runner.max_turns) == runner.max_turns
        requirements = {
            "one of its six algorithms": settings.algorithm.name != "rejection_sampling",
            "turn_order=simultaneous": not runner.env.sequential,
            "branch_turns=all": branches_every_turn or has_critic,
            "num_generations=1 with a critic": branching.generations == 1 or not has_critic,
            "num_generations=2 or more": branching.generations > 1 or has_critic,
            "every role trained (lineup=joint)": len(list_trained_role_settings(settings, roles))
            == len(roles),
            "update_epochs=1": settings.update_epochs == 1,
            "activation_checkpointing=false": not settings.activation_checkpointing,
        }
        validate_requirements(settings, roles, requirements)

    def run_rl(
        self,
        settings: TrainSettings,
        runner: EnvRunner,
        algorithm: Algorithm,
        lineup: Lineup,
        on_step: StepCallback,
    ) -> None:
        run_comlrl(settings, runner, algorithm.get_branching(), lineup, on_step)
