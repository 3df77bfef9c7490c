"""IAC: each trained role has a critic that reads only that role's prompts."""

from collections.abc import Mapping

from marl_support.algorithms.actor_critic import ActorCriticAlgorithm
lazy from marl_support.policies.lora import LoraPolicy


class IAC(ActorCriticAlgorithm):
    def select_critic_policies(self, policies: Mapping[str, LoraPolicy]) -> Mapping[str | None, LoraPolicy]:
        return dict(policies.items())
