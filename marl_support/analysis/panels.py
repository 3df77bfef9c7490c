"""What a run shows in W&B beside its metrics: a table of transcripts, and a tree."""

from collections.abc import Sequence
from typing import Any

import wandb

from marl_support.analysis.paths import list_transcript
from marl_support.analysis.tables import compute_spread, escape_formula
from marl_support.analysis.view import TreeView
from marl_support.records.tree import Tree

TRANSCRIPTS, TREE = "transcripts", "tree"
MAX_TRANSCRIPTS = 32


def _build_row(tree: Tree) -> list[Any]:
    entries = list(list_transcript(tree))
    branches = [entry.branch for entry in entries if entry.branch]
    text = "\n\n".join(
        "\n".join([*(line.text for line in entry.lines), f"[{entry.role}] {entry.completion}"])
        for entry in entries
    )
    score = float(sum(branch.reward for branch in branches))
    return [TreeView(tree).scenario, branches[-1].success, score, escape_formula(text)]


def build_media(trees: Sequence[Tree]) -> dict[str, Any]:
    """One episode from each of a step's trees, and the viewer of the tree with the widest spread."""
    complete = [tree for tree in trees if not tree.failed]
    if not complete:
        return {}
    rows = [_build_row(tree) for tree in complete[:MAX_TRANSCRIPTS]]
    viewer = TreeView(max(complete, key=compute_spread)).html()
    return {
        TRANSCRIPTS: wandb.Table(columns=["scenario", "success", "score", "transcript"], data=rows),
        TREE: wandb.Html(viewer, inject=False, data_is_not_path=True),
    }
