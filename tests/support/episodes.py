"""Helpers that find a scenario and play it."""

from collections.abc import Callable, Iterator
from functools import cache

from marl_support.envs.audit import iterate_steps
from marl_support.envs.protocol import Step
from marl_support.envs.support import SupportEnv
from marl_support.envs.support.rules import decide
from marl_support.envs.support.scenario import Scenario
from marl_support.envs.support.state import State

ORDERS = ("sequential", "simultaneous")
HIERARCHY = ("hierarchy_easy", "hierarchy_medium", "hierarchy_hard")


@cache
def make_env(tasks: str | tuple[str, ...] = HIERARCHY, order: str = "sequential", **settings) -> SupportEnv:
    return SupportEnv(tasks=tasks, turn_order=order, **settings)


@cache
def get_test_states(env: SupportEnv, count: int = 300) -> list[State]:
    return [env.start(seed, "test") for seed in range(count)]


@cache
def play_team(env: SupportEnv, team: str, count: int = 300) -> list[list[Step]]:
    player = {**env.players, **env.ablations, **env.cheats}[team]
    return [list(iterate_steps(env, player, state)) for state in get_test_states(env, count)]


def iterate_visited_states(env: SupportEnv, team: str, count: int) -> Iterator[State]:
    """Every state in which a role has to act."""
    for initial_state, steps in zip(get_test_states(env, count), play_team(env, team, count), strict=True):
        yield initial_state
        yield from (step.state for step in steps[:-1])


def find_state(
    env: SupportEnv,
    remedy: str | None = None,
    drift: str | None = None,
    where: Callable[[Scenario], bool] = lambda scenario: True,
) -> State:
    """The first scenario whose record calls for `remedy` by the standing rules, with exactly this `drift`."""
    for seed in range(20000):
        state = env.start(seed, "train")
        scenario = state.scenario
        matches = remedy in (None, decide(scenario.rules, scenario.issues[0].record))
        if matches and (scenario.drift and scenario.drift.kind) == drift and where(scenario):
            return state
    raise AssertionError("no such scenario")


def is_routine(scenario: Scenario) -> bool:
    return not (scenario.risk or scenario.over_limit or scenario.issues[0].unclear)


def close_with(remedy: str, verb: str = "close") -> str:
    """The shop's scripted line that gives `remedy`."""
    return f"{verb} {remedy}: {make_env().domain.format_announcement(remedy)}"


def apply_actions(env: SupportEnv, state: State, *actions: str | tuple[str, ...]) -> list[Step]:
    """Play `actions` in order. A tuple holds one action for each role that acts at the same time."""
    steps = []
    for action in actions:
        texts = (action,) if isinstance(action, str) else action
        steps.append(env.step(state, dict(zip(env.movers(state), texts, strict=True))))
        state = steps[-1].state
    return steps


def sum_rewards(steps: list[Step]) -> float:
    return sum(step.reward for step in steps)


def sum_penalties(steps: list[Step]) -> dict[str, float]:
    totals: dict[str, float] = {}
    for name, value in (part for step in steps for part in step.parts.items()):
        if name.startswith("penalty/"):
            totals[name.removeprefix("penalty/")] = totals.get(name.removeprefix("penalty/"), 0) + value
    return totals


def get_lines(env: SupportEnv, state: State, role: str, kind: str) -> list[str]:
    return [line.text for line in env.observe(state, role).lines if line.kind == kind]


def get_http_fields(env: SupportEnv, state: State, role: str) -> dict:
    return env.get_http_schema().get_observation_fields(env.observe(state, role))
