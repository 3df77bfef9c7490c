"""The rows that one tree gives to each table, and a CSV export that spreadsheets cannot execute."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from marl_support.analysis.diagnosis import diagnose_tree, get_cause_kind
from marl_support.analysis.paths import (
    compute_score,
    find_added_lines,
    get_advantage,
    list_episodes,
    list_penalties,
    select_lines,
)
from marl_support.evaluation.episodes import compute_outcome
from marl_support.records.run import write_atomically
from marl_support.records.tree import Branch, Node, Tree

type Rows = Iterator[tuple[Any, ...]]
FORMULA_PREFIXES = ("=", "+", "-", "@")


class Table(NamedTuple):
    list_rows: Callable[[Tree], Rows]
    columns: dict[str, Any]
    """Each column's name and dtype."""


def get_outcome(tree: Tree) -> str:
    if any(node.failed for node in tree.nodes):
        return "call failed"
    results = {episode[-1].branch.success for episode in list_episodes(tree)}
    if not results:
        return "excluded"
    if results == {None}:
        return "scored"
    if True not in results:
        return "failure"
    return "success" if len(results) == 1 else "mixed"


def compute_spread(tree: Tree) -> float:
    """The best episode's score minus the worst's."""
    scores = list(map(compute_score, list_episodes(tree)))
    return max(scores) - min(scores) if scores else 0.0


def _list_flags(tree: Tree) -> list[str]:
    branches = [branch for node in tree.nodes for branch in node.branches]
    samples = [sample for node in tree.nodes for samples in node.samples.values() for sample in samples]
    flags = {
        "excluded": any(branch.excluded for branch in branches),
        "truncated": any(sample.truncated for sample in samples),
        "unjudged": tree.unjudged,
    }
    return [name for name, is_set in flags.items() if is_set]


def _list_tree_rows(tree: Tree) -> Rows:
    outcome, episodes, diagnoses = get_outcome(tree), list_episodes(tree), diagnose_tree(tree)
    success, score = compute_outcome(tree) if episodes and not tree.failed else (None, None)
    channels = {kind for node in tree.nodes for lines in node.marked_lines.values() for kind, _ in lines}
    yield (
        *(tree.seed, outcome, None if outcome == "scored" else success, score),
        *(compute_spread(tree), len(episodes)),
        sorted(list_penalties(branch for node in tree.nodes for branch in node.branches)),
        [cause for diagnosis in diagnoses if (cause := get_cause_kind(diagnosis.episode))],
        list(dict.fromkeys(role for diagnosis in diagnoses for role in diagnosis.roles)),
        *(sorted(channels), _list_flags(tree), tree.labels),
    )


def _list_node_rows(tree: Tree) -> Rows:
    for index, (node, added) in enumerate(zip(tree.nodes, find_added_lines(tree), strict=True)):
        for role, prompt in node.prompts.items():
            channels = sorted({kind for kind, _ in node.marked_lines.get(role, ())})
            new_lines = select_lines(prompt, added[role])
            yield index, node.turn, role, prompt, new_lines, len(node.branches), node.failed, channels


def _list_sample_rows(tree: Tree) -> Rows:
    for node_index, node in enumerate(tree.nodes):
        for role, samples in node.samples.items():
            for index, sample in enumerate(samples):
                values = (sample.text, sample.tokens, sample.advantage, sample.weight, sample.truncated)
                yield node_index, node.turn, role, index, *values


def _list_branches(tree: Tree) -> Iterator[tuple[tuple[int, int, int, str], Node, Branch]]:
    for node_index, node in enumerate(tree.nodes):
        roles = "+".join(node.prompts)
        for index, branch in enumerate(node.branches):
            yield (node_index, node.turn, index, roles), node, branch


def _list_branch_rows(tree: Tree) -> Rows:
    for key, node, branch in _list_branches(tree):
        yield (
            *(*key, branch.choice, branch.reward, branch.value, get_advantage(node, branch)),
            *(
                branch.success,
                branch.child,
                branch.cause,
                branch.cause_kind,
                branch.excluded,
                branch.unjudged,
                branch.weight,
            ),
        )


def _list_part_rows(tree: Tree) -> Rows:
    for key, _, branch in _list_branches(tree):
        for name, value in branch.parts.items():
            yield *key, name, value


_NODE_KEY = {"node": int, "turn": int}
_BRANCH_KEY = _NODE_KEY | {"branch": int, "roles": "string"}
TREES = Table(
    _list_tree_rows,
    {
        "scenario": object,
        "outcome": "string",
        "success": float,
        "score": float,
        "spread": float,
        "leaves": int,
    }
    | dict.fromkeys(["penalties", "causes", "faulty_roles", "channels", "flags", "labels"], object),
)
NODES = Table(
    _list_node_rows,
    _NODE_KEY
    | {"role": "string", "prompt": "string", "added": "string"}
    | {"branches": int, "failed": bool, "channels": object},
)
SAMPLES = Table(
    _list_sample_rows,
    _NODE_KEY
    | {"role": "string", "sample": int, "text": "string", "tokens": int}
    | {"advantage": float, "weight": float, "truncated": bool},
)
BRANCHES = Table(
    _list_branch_rows,
    _BRANCH_KEY
    | {"choice": object, "reward": float, "value": float, "advantage": float, "success": "boolean"}
    | {"child": "Int64", "cause": "string", "cause_kind": "string", "excluded": bool, "unjudged": bool}
    | {"weight": float},
)
PARTS = Table(_list_part_rows, _BRANCH_KEY | {"part": "string", "value": float})


def escape_formula(cell: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_PREFIXES) else cell


def export_csv(table: pd.DataFrame, path: str | Path) -> Path:
    """Write `table`, without its index, as a CSV file that is safe to open in a spreadsheet."""
    escaped = table.rename(columns=escape_formula)
    for column in escaped.select_dtypes(exclude=["number", "bool"]):
        escaped[column] = escaped[column].astype(object).map(escape_formula)
    write_atomically(Path(path), escaped.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig"))
    return Path(path)
