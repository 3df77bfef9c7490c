"""Trees of a real environment in which one action of the expert's episode is replaced."""

import itertools
from collections.abc import Iterator
from random import Random

from msgspec.structs import replace

from marl_support.engine.sampling import Generation
from marl_support.policies.base import Policy
from marl_support.records.tree import Node, Tree
from marl_support.rollout.collector import collect_rollouts, compute_returns
from marl_support.rollout.env_runner import EnvRunner
from tests.analysis.samples import KnownFault


class EditedExpert(Policy):
    """The expert, except for the actions in `edits`, by their index in the episode."""

    def __init__(self, env, edits):
        self.expert, self.edits, self.indices = env.players["expert"], edits, itertools.count()

    def generate(self, requests):
        return [
            [Generation(self.edits.get(next(self.indices)) or self.expert(r.observation))] for r in requests
        ]


def run_episode(runner, seed, edits):
    team = dict.fromkeys(runner.env.roles, EditedExpert(runner.env, edits))
    (rollout,) = collect_rollouts(runner, team, [seed], "train")
    return rollout


def merge_episodes(better: Tree, worse: Tree) -> Tree:
    """One tree that forks where the two episodes first differ."""
    pairs = enumerate(zip(better.nodes, worse.nodes, strict=False))
    fork = next(index for index, (left, right) in pairs if left.samples != right.samples)
    offset = len(better.nodes) - fork - 1

    def shift_node(node: Node) -> Node:
        return replace(node, branches=[replace(b, child=b.child and b.child + offset) for b in node.branches])

    head, *tail = map(shift_node, worse.nodes[fork:])
    nodes, (role,) = [*better.nodes, *tail], head.samples
    nodes[fork] = replace(
        nodes[fork],
        samples={role: nodes[fork].samples[role] + head.samples[role]},
        branches=[*nodes[fork].branches, replace(head.branches[0], choice={role: 1})],
    )
    compute_returns(tree := replace(better, nodes=nodes))
    return tree


def list_edited_episodes(runner, seed, edits, first_turn):
    """Each episode that has `edits` and one more random legal action, from `first_turn` on."""
    rollout, rng = run_episode(runner, seed, edits), Random(seed)
    for index, node in enumerate(rollout.tree.nodes):
        ((role, (sample,)),) = node.samples.items()
        actions = [
            each
            for each in runner.env.list_actions(rollout.episodes[index].state, role)
            if each != sample.text
        ]
        for action in rng.sample(actions, min(3, len(actions))) if node.turn >= first_turn else ():
            yield run_episode(runner, seed, edits | {index: action}).tree, index, node.turn, role, action


def has_succeeded(tree):
    return tree.nodes[-1].branches[0].success


def inject_faults(env, seeds) -> Iterator[KnownFault]:
    """Trees of the expert's episode and of one that fails because one action was replaced.

    In half of the seeds an earlier action is replaced too, by one that the expert recovers from, so that the
    episodes fork before the fault.
    """
    runner = EnvRunner(env)
    for seed in seeds:
        best = run_episode(runner, seed, {}).tree
        episodes = list(list_edited_episodes(runner, seed, {}, 0))
        if seed % 2 and (recovered := [episode for episode in episodes if has_succeeded(episode[0])]):
            _, index, turn, _, action = Random(seed).choice(recovered)
            episodes = list_edited_episodes(runner, seed, {index: action}, turn + 1)
        for tree, _, turn, role, action in episodes:
            if not has_succeeded(tree):
                yield KnownFault(merge_episodes(best, tree), turn + 1, role, action)
