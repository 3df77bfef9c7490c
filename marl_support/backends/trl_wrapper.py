"""An episode as GRPO's single prompt: one of a role's actions, scored by the rest of the episode."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from marl_support.engine.sampling import Generation
from marl_support.policies.base import Policy, Request, Team
from marl_support.records.tree import Tree
from marl_support.rollout.branching import BranchingConfig
from marl_support.rollout.collector import collect_rollouts
from marl_support.rollout.env_runner import EnvRunner, EpisodeState

SAMPLED = BranchingConfig(greedy=False)


@dataclass(frozen=True)
class Decision:
    """A state in which the trained role acts."""

    episode: EpisodeState
    prompt: str
    labels: dict[str, str]


def sample_decisions(
    runner: EnvRunner, team: Team, role: str, seeds: Sequence[int], rng_key: str, progress: float
) -> list[Decision]:
    """One action of `role`, drawn uniformly from a sampled episode of each scenario in which it has any."""
    starts = dict(enumerate(runner.reset(seed, "train", progress) for seed in seeds))
    if runner.max_turns == 1 and not runner.env.sequential:
        visited = {index: [start] for index, start in starts.items()}
    else:
        visited = _list_visited_states(runner.copy_without_llm(), team, role, starts, rng_key)
    rng = random.Random(rng_key)
    chosen = [(starts[index], rng.choice(states)) for index, states in visited.items() if states]
    return [
        Decision(episode, runner.make_request(episode, role).prompt, dict(runner.env.labels(start.state)))
        for start, episode in chosen
    ]


def _list_visited_states(
    runner: EnvRunner, team: Team, role: str, starts: dict[int, EpisodeState], rng_key: str
) -> dict[int, list[EpisodeState]]:
    """The states in which `role` acts in one sampled episode from each start."""
    rollouts = collect_rollouts(
        runner.copy_with_initial_states(starts),
        team,
        starts,
        "train",
        SAMPLED,
        (f"{rng_key} {i}" for i in starts),
    )
    return {
        index: [
            rollout.episodes[at]
            for at, node in enumerate(rollout.tree.nodes)
            if role in node.prompts and not node.failed
        ]
        for index, rollout in zip(starts, rollouts, strict=True)
    }


class _FixedFirstBatchPolicy(Policy):
    """Returns `texts` for its first batch, and leaves the later ones to `policy`."""

    def __init__(self, texts: Sequence[str], policy: Policy) -> None:
        self._texts, self._policy = texts, policy

    def generate(self, requests: Sequence[Request]) -> Sequence[list[Generation] | None]:
        texts, self._texts = self._texts, ()
        return [[Generation(text)] for text in texts] or self._policy.generate(requests)

    def reset_prefix_cache(self) -> None:
        self._policy.reset_prefix_cache()


def complete_episodes(
    runner: EnvRunner, team: Team, role: str, groups: Sequence[tuple[Decision, Sequence[str]]], rng_key: str
) -> list[Tree]:
    """A tree for each decision, whose root has a branch for each of its texts."""
    episodes = dict(enumerate(decision.episode for decision, texts in groups for _ in texts))
    # Siblings share their sampling seed, so that they differ only by the action under test.
    keys = [f"{rng_key} {index}" for index, (_, texts) in enumerate(groups) for _ in texts]
    first = _FixedFirstBatchPolicy([text for _, texts in groups for text in texts], team[role])
    rollouts = iter(
        collect_rollouts(
            runner.copy_with_initial_states(episodes),
            {**team, role: first},
            episodes,
            "train",
            SAMPLED,
            keys,
        )
    )
    return [_join_chains(decision, [next(rollouts).tree for _ in texts]) for decision, texts in groups]


def _join_chains(decision: Decision, chains: Sequence[Tree]) -> Tree:
    root = replace(chains[0].nodes[0], samples={}, branches=[])
    tree = Tree(decision.episode.seed, [root], decision.labels)
    if any(node.failed for chain in chains for node in chain.nodes):
        root.failed = True
        return tree
    for index, chain in enumerate(chains):
        first, *later = chain.nodes
        for node in chain.nodes:
            (branch,) = node.branches
            branch.child = branch.child and branch.child + len(tree.nodes) - 1
        first.branches[0].choice = dict.fromkeys(first.prompts, index)
        root.branches += first.branches
        for role, samples in first.samples.items():
            root.samples.setdefault(role, []).extend(samples)
        tree.nodes += later
    return tree
