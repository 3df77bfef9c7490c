"""Read one tree: its episodes, the lines that are new in each prompt, and each branch's advantage."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from marl_support.records.tree import Branch, Node, Tree

PENALTY_PREFIX = "penalty/"


class Edge(NamedTuple):
    """A branch and its position in the tree."""

    node_index: int
    branch_index: int
    node: Node
    branch: Branch


type Episode = tuple[Edge, ...]


def list_episodes(tree: Tree) -> list[Episode]:
    """Every path from the root to a leaf that was scored."""
    prefixes: dict[int, Episode] = {0: ()}
    episodes = []
    for node_index, node in enumerate(tree.nodes):
        prefix = prefixes.pop(node_index)
        for branch_index, branch in enumerate(node.branches):
            episode = (*prefix, Edge(node_index, branch_index, node, branch))
            if branch.child is not None:
                prefixes[branch.child] = episode
            elif not branch.excluded:
                episodes.append(episode)
    return episodes


def compute_score(episode: Episode) -> float:
    return sum(edge.branch.reward for edge in episode)


def list_penalties(branches: Iterator[Branch]) -> list[str]:
    """The penalties that `branches` paid, without their prefix, largest total first."""
    totals: dict[str, float] = {}
    for branch in branches:
        for name, value in branch.parts.items():
            if value and name.startswith(PENALTY_PREFIX):
                totals[name] = totals.get(name, 0.0) + value
    return [
        name.removeprefix(PENALTY_PREFIX) for name in sorted(totals, key=lambda name: (totals[name], name))
    ]


def find_added_lines(tree: Tree) -> list[dict[str, list[int]]]:
    """For each node and role, the indices of the lines that the role's previous prompt lacked.

    A role's first prompt is compared with the root's, so all that happened before its first turn is new.
    """
    root_lines = [line for prompt in tree.nodes[0].prompts.values() for line in prompt.split("\n")]
    previous_by_node: dict[int, dict[str, list[str]]] = {0: {}}
    added = []
    for index, node in enumerate(tree.nodes):
        previous = previous_by_node.pop(index)
        lines = {role: prompt.split("\n") for role, prompt in node.prompts.items()}
        added.append({role: _diff_lines(previous.get(role, root_lines), new) for role, new in lines.items()})
        latest = previous | lines
        previous_by_node.update(
            (branch.child, latest) for branch in node.branches if branch.child is not None
        )
    return added


def _diff_lines(old: list[str], new: list[str]) -> list[int]:
    if new[: len(old)] == old:
        return list(range(len(old), len(new)))
    unmatched = Counter(old)
    added = []
    for index, line in enumerate(new):
        unmatched[line] -= 1
        if unmatched[line] < 0:
            added.append(index)
    return added


class PromptLine(NamedTuple):
    text: str
    added: bool
    channel: str | None
    """The line's kind, if it is one of `Environment.channels`."""


def annotate_prompt(node: Node, role: str, added: list[int]) -> list[PromptLine]:
    """The lines of a role's prompt. A transition may have put its own words around a channel's text."""
    marked = [
        (kind, part)
        for kind, text in node.marked_lines.get(role, ())
        for part in text.split("\n")
        if part.strip()
    ]
    return [
        PromptLine(line, index in added, next((kind for kind, part in marked if part in line), None))
        for index, line in enumerate(node.prompts[role].split("\n"))
    ]


def select_lines(prompt: str, indices: list[int]) -> str:
    lines = prompt.split("\n")
    return "\n".join(lines[index] for index in indices)


def get_advantage(node: Node, branch: Branch) -> float | None:
    """The branch's own advantage or, where only samples have one (MAAC, IAC), their mean."""
    if branch.advantage is not None:
        return branch.advantage
    advantages = (node.samples[role][index].advantage for role, index in branch.choice.items())
    known = [advantage for advantage in advantages if advantage is not None]
    return fmean(known) if known else None


@dataclass(frozen=True, slots=True)
class TranscriptEntry:
    """One role's action in an episode."""

    turn: int
    role: str
    lines: list[PromptLine]
    """The whole prompt at the root, and afterwards only its new lines."""
    completion: str
    truncated: bool
    branch: Branch | None
    """The result, on the last of the roles that acted at once."""


def list_transcript(tree: Tree) -> Iterator[TranscriptEntry]:
    """The actions along the path that takes each node's first branch."""
    added = find_added_lines(tree)
    index: int | None = 0
    while index is not None and tree.nodes[index].branches:
        node = tree.nodes[index]
        branch = node.branches[0]
        for count, (role, sample_index) in enumerate(branch.choice.items(), start=1):
            lines = [
                line for line in annotate_prompt(node, role, added[index][role]) if line.added or not index
            ]
            sample, result = node.samples[role][sample_index], branch if count == len(branch.choice) else None
            yield TranscriptEntry(node.turn, role, lines, sample.text, sample.truncated, result)
        index = branch.child
