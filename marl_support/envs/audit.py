"""Play an environment's scripted teams and cheats on the same scenarios, and tabulate what each earns."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, Literal, NamedTuple

from marl_support.envs.protocol import Environment, Player, Split, Step
from marl_support.errors import CallFailed, UserError

type Kind = Literal["player", "ablation", "cheat"]
DEFAULT_GROUP = "all"
MAX_DRAWS_PER_EPISODE = 100
"""A group that this many draws for each episode do not fill stays smaller."""


class Cell(NamedTuple):
    score: float
    """The mean of each episode's rewards, added and clipped to 0..1."""
    success: float | None
    episodes: int
    lost: int
    """Episodes excluded because the judge failed."""


class Row(NamedTuple):
    name: str
    kind: Kind
    cells: dict[str, Cell]

    @property
    def best_figure(self) -> float:
        """The highest score or success rate in any group."""
        return max(max(cell.score, cell.success or 0.0) for cell in self.cells.values())


def _select_actions(env: Environment, player: Player, state: Any) -> dict[str, str]:
    return {role: player(env.observe(state, role)) for role in env.movers(state)}


def iterate_steps(env: Environment, player: Player, state: Any) -> Iterator[Step]:
    """The steps of one scripted episode, by the environment's rules alone."""
    while actions := _select_actions(env, player, state):
        step = env.step(state, actions)
        state = step.state
        yield step


async def play_judged_episode(env: Environment, player: Player, state: Any) -> list[Step] | None:
    """The steps with the configured judge and customer, or None when the judge failed."""
    steps = []
    while actions := _select_actions(env, player, state):
        try:
            steps.append(await env.postprocess_step(env.step(state, actions)))
        except CallFailed:
            return None
        state = steps[-1].state
    return steps


def draw_scenario_groups(
    env: Environment, episodes: int, split: Split = "test", by: str = "task"
) -> dict[str, list[Any]]:
    """Initial states, `episodes` for each value of the label `by`. Without that label there is one group."""
    groups: dict[str, list[Any]] = {}
    size = env.get_split_size(split)
    for seed in range(episodes * MAX_DRAWS_PER_EPISODE if size is None else size):
        state = env.start(seed, split)
        group = groups.setdefault(env.labels(state).get(by, DEFAULT_GROUP), [])
        if len(group) < episodes:
            group.append(state)
        elif seed >= MAX_DRAWS_PER_EPISODE and all(len(each) == episodes for each in groups.values()):
            break
    if not groups:
        raise UserError(f"This environment has no {split} scenarios. Choose another split.")
    return dict(sorted(groups.items()))


def summarize_episodes(episodes: Sequence[Sequence[Step] | None]) -> Cell:
    judged = [steps for steps in episodes if steps]
    if not judged:
        raise UserError("The judge failed on every episode of a strategy. Check its address and key.")
    score = fmean(min(1.0, max(0.0, sum(step.reward for step in steps))) for steps in judged)
    outcomes = [steps[-1].success for steps in judged if steps[-1].success is not None]
    return Cell(score, fmean(outcomes) if outcomes else None, len(judged), len(episodes) - len(judged))


def select_strategies(env: Environment, only: Sequence[str] | None = None) -> list[tuple[str, Kind, Player]]:
    if not env.cheats:
        raise UserError(
            f"{type(env).__name__} has no `cheats` to audit. Give it some, or choose another env."
        )
    kinds: dict[Kind, Mapping[str, Player]] = {
        "player": env.players,
        "ablation": env.ablations,
        "cheat": env.cheats,
    }
    found = [(name, kind, player) for kind, players in kinds.items() for name, player in players.items()]
    names = [name for name, _, _ in found]
    if unknown := [name for name in only or () if name not in names]:
        raise UserError(f"There is no strategy {unknown[0]!r}. Choose from: {', '.join(names)}.")
    return [entry for entry in found if not only or entry[0] in only]


async def measure_strategy(
    env: Environment, player: Player, groups: Mapping[str, Sequence[Any]]
) -> dict[str, Cell]:
    cells = {}
    for name, states in groups.items():
        if env.uses_llm:
            cells[name] = summarize_episodes(
                await asyncio.gather(*(play_judged_episode(env, player, s) for s in states))
            )
        else:
            cells[name] = summarize_episodes([list(iterate_steps(env, player, state)) for state in states])
    return cells
