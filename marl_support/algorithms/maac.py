"""MAAC: one critic reads every role's prompts, and gives them all the same advantage."""

from collections.abc import Mapping

from marl_support.algorithms.actor_critic import ActorCriticAlgorithm
from marl_support.errors import UserError
from marl_support.rollout.env_runner import EnvRunner
lazy from marl_support.policies.lora import LoraPolicy


class MAAC(ActorCriticAlgorithm):
    def validate_settings(self, runner: EnvRunner) -> None:
        if self.settings.credit == "role":
            raise UserError("algorithm=maac has one critic for the team. Set credit=team or algorithm=iac.")
        super().validate_settings(runner)

    def select_critic_policies(self, policies: Mapping[str, LoraPolicy]) -> Mapping[str | None, LoraPolicy]:
        return {None: next(iter(policies.values()))}
