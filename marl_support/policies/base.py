"""What a rollout asks of whoever plays a role."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from marl_support.engine.sampling import Generation
from marl_support.envs.protocol import Environment, Observation, Player
from marl_support.errors import UserError


@dataclass(frozen=True, slots=True)
class Request:
    role: str
    prompt: str
    observation: Observation
    count: int = 1
    seed: int | None = None
    """Fixes the samples, whatever else is in the batch. None asks for the greedy completion."""
    stop_strings: tuple[str, ...] = ()


class Policy(ABC):
    @abstractmethod
    def generate(self, requests: Sequence[Request]) -> Sequence[list[Generation] | None]:
        """`count` answers for each request, or None for one whose API call failed."""

    def reset_prefix_cache(self) -> None:  # noqa: B027
        """Drop what was cached for the trees that have just been finished."""

    def get_usage(self) -> Mapping[str, float]:
        """Running totals of API calls, tokens and failures, by metric name."""
        return {}


Team = Mapping[str, Policy]


class ScriptedPolicy(Policy):
    def __init__(self, player: Player) -> None:
        self.player = player

    def generate(self, requests: Sequence[Request]) -> list[list[Generation]]:
        return [[Generation(self.player(request.observation))] * request.count for request in requests]


def get_usage(env: Environment, team: Team) -> dict[str, float]:
    """What the environment's and the team's API models have been asked so far."""
    totals = [env.get_usage(), *(policy.get_usage() for policy in team.values())]
    return {name: count for total in totals for name, count in total.items()}


def make_scripted_team(env: Environment, name: str) -> dict[str, Policy]:
    if name not in env.players:
        known = ", ".join(env.players) or "none"
        raise UserError(f"This environment has no scripted player {name!r}. It has: {known}.")
    return dict.fromkeys(env.roles, ScriptedPolicy(env.players[name]))
