"""Turn trees into HTML. Every text passes through Jinja's escaping or reaches the page as data."""

import base64
import html
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources
from itertools import accumulate
from typing import Any

import jinja2
import msgspec

from marl_support.analysis.diagnosis import Diagnosis, diagnose_tree, get_cause_kind
from marl_support.analysis.paths import (
    Edge,
    annotate_prompt,
    find_added_lines,
    get_advantage,
    list_transcript,
)
from marl_support.analysis.tables import get_outcome
from marl_support.records.tree import Node, Tree

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("marl_support.analysis", "pages"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
FRAME_HEIGHT = 860


def read_asset(name: str) -> str:
    """A script or a style sheet, as written."""
    return resources.files("marl_support.analysis").joinpath("pages", name).read_text(encoding="utf-8")


def render_template(template: str, **values: Any) -> str:
    return TEMPLATES.get_template(template).render(read_asset=read_asset, **values)


def _serialize_node(node: Node, added: dict[str, list[int]]) -> dict[str, Any]:
    data = msgspec.to_builtins(msgspec.structs.replace(node, messages={}, marked_lines={}))
    for branch_data, branch in zip(data.get("branches", ()), node.branches, strict=True):
        branch_data.update(advantage=get_advantage(node, branch), value=branch.value)
        branch_data.pop("facts", None)
    channels = {
        role: {
            index: line.channel for index, line in enumerate(annotate_prompt(node, role, [])) if line.channel
        }
        for role in node.marked_lines
    }
    message_starts = {
        role: list(accumulate((message["content"].count("\n") + 1 for message in messages[:-1]), initial=0))
        for role, messages in node.messages.items()
    }
    return data | {"added": added, "channels": channels, "message_starts": message_starts}


def _serialize_diagnosis(diagnosis: Diagnosis) -> dict[str, Any]:
    def get_position(edge: Edge) -> tuple[int, int]:
        return edge.node_index, edge.branch_index

    return {
        "kind": get_cause_kind(diagnosis.episode),
        "leaf": get_position(diagnosis.episode[-1]),
        "better": diagnosis.better and get_position(diagnosis.better[-1]),
        "branch": get_position(diagnosis.edge),
        "roles": diagnosis.roles,
    }


def pack_tree(tree: Tree) -> str:
    """The data that viewer.js draws, compressed because a tree is mostly repeated prompts."""
    data = {
        "nodes": list(map(_serialize_node, tree.nodes, find_added_lines(tree), strict=True)),
        "diagnoses": list(map(_serialize_diagnosis, diagnose_tree(tree))),
    }
    return base64.b64encode(zlib.compress(msgspec.json.encode(data))).decode()


def render_transcript(tree: Tree, finished: bool = True, only_role: str | None = None) -> str:
    """One episode as an HTML fragment for transcript.css. `only_role` hides other roles and all rewards."""
    entries = list(list_transcript(tree))
    branches = [entry.branch for entry in entries if entry.branch]
    return render_template(
        "transcript.html",
        entries=[entry for entry in entries if only_role in (None, entry.role)],
        score=None if only_role else sum(branch.reward for branch in branches),
        outcome=get_outcome(tree) if finished else "playing",
        cause=branches[-1].cause if branches else None,
    )


@dataclass(frozen=True, repr=False)
class TreeView:
    """A tree that displays as the viewer in Jupyter, and as an outline in a terminal."""

    tree: Tree
    team_name: str | None = None
    """Set for an evaluation's tree, whose `step` is only a batch index."""

    @property
    def scenario(self) -> str:
        labels = (f"{name}: {value}" for name, value in self.tree.labels.items())
        return " · ".join([f"scenario {self.tree.seed}", *labels])

    @property
    def title(self) -> str:
        stage, step = self.tree.stage, self.tree.step
        if (stage, step) == ("train", 0):  # Not stored yet: training's steps count from 1.
            return self.scenario
        return f"{self.team_name or f'{stage} step {step}'} · {self.scenario}"

    def html(self) -> str:
        """A whole page that needs no network."""
        return render_template("tree.html", title=self.title, packed=pack_tree(self.tree))

    def _repr_html_(self) -> str:
        return (
            f'<iframe title="Rollout tree" sandbox="allow-scripts" srcdoc="{html.escape(self.html())}" '
            f'style="width:100%;height:{FRAME_HEIGHT}px;border:0"></iframe>'
        )

    def __repr__(self) -> str:
        return "\n".join([self.title, *self._list_outline(0, "")])

    def _list_outline(self, node_index: int, indent: str) -> Iterator[str]:
        node = self.tree.nodes[node_index]
        forks = len(node.branches) > 1
        for branch in node.branches:
            actions = "; ".join(
                f"{role}: {node.samples[role][index].text!r:.70}" for role, index in branch.choice.items()
            )
            advantage = get_advantage(node, branch)
            suffix = "" if advantage is None else f", advantage {advantage:+.2f}"
            line = f"{indent}{'+ ' * forks}{actions} (reward {branch.reward:+.2f}{suffix})"
            yield f"{line} {branch.cause}" if branch.cause else line
            if branch.child is not None:
                yield from self._list_outline(branch.child, indent + "  " * forks)
