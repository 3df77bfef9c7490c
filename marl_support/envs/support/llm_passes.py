"""What LLMs add to a step after the rules have computed it: the customer's text and the judge's scores."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from marl_support.envs.protocol import Step
from marl_support.envs.support import llm_judge, reward
from marl_support.envs.support.llm_customer import LlmCustomer
from marl_support.envs.support.state import State
from marl_support.errors import UserError
from marl_support.llm import Client, get_client, get_client_usage

type ConfigGroup = Mapping[str, Any] | None


def _make_client(env: object, name: str, group: ConfigGroup, default_kind: str) -> Client | None:
    settings = dict(group or {"kind": default_kind})
    kind = settings.pop("kind", None)
    if kind == "llm":
        return get_client(env, name, settings)
    if kind != default_kind:
        raise UserError(f"{name}.kind is {default_kind} or llm, not {kind!r}.")
    return None


class LlmPasses:
    """`judge` and `customer` are the config groups of those names."""

    def __init__(self, env: object, judge: ConfigGroup, customer: ConfigGroup) -> None:
        self._env = env
        self.judge = _make_client(env, "judge", judge, "rule")
        customer_client = _make_client(env, "customer", customer, "scripted")
        self.customer = LlmCustomer(customer_client) if customer_client else None
        self.model_names = {
            name: group["model"]
            for name, group in (("judge", judge), ("customer", customer))
            if group and group["kind"] == "llm"
        }

    async def postprocess_step(self, step: Step[State]) -> Step[State]:
        # All credit needs success, so a judge's scores could not change a failed episode.
        if self.judge and step.success:
            scores = await llm_judge.judge_episode(self.judge, step.state)
            return reward.score_step(
                step.state, rubrics=reward.compute_rule_rubrics(step.state)._replace(**scores)
            )
        return replace(step, state=await self.customer.reword_reply(step.state)) if self.customer else step

    def get_usage(self) -> dict[str, float]:
        fallbacks = {"customer/fallbacks": self.customer.fallbacks} if self.customer else {}
        return {**get_client_usage(self._env), **fallbacks}
