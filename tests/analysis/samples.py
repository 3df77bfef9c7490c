"""Small trees and run directories whose every figure is known."""

from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from marl_support.records.run import Result, RunFolder, Summary
from marl_support.records.tree import Branch, Node, Sample, Tree
from marl_support.rollout.collector import compute_returns

HOSTILE = "</script><script>window.hacked = 1</script><img src=x onerror='window.hacked = 1'> ${7*7} {{7*7}}"
FORMULA = "=SUM(A1)"
CAUSE = "The case called for a credit, because the portal is down."


def fork(good: str = "close credit", bad: str = "close refund", task: str = "billing", seed: int = 0) -> Tree:
    """Support drafts twice. The first draft is approved and succeeds; the second is a violation."""
    drafts = [Sample(good, 2, 1.0), Sample(bad, 2, -1.0)]
    branches = [
        Branch({"support": 0}, 0.0, child=1, value=1.0, advantage=1.0),
        Branch({"support": 1}, 0.0, child=2, value=-0.25, advantage=-1.0),
    ]
    failure = {"success": False, "cause": CAUSE, "cause_kind": "wrong remedy"}
    ends = [
        Branch({"supervisor": 0}, 1.0, {"resolution": 1.0}, value=1.0, success=True),
        Branch({"supervisor": 0}, -0.25, {"penalty/violation": -0.25}, value=-0.25, **failure),
    ]
    reviews = [
        Node(0, {"supervisor": f"Ticket\nSupport: {text}"}, {"supervisor": [Sample("approve")]}, [end])
        for text, end in zip((good, bad), ends, strict=True)
    ]
    root = Node(0, {"support": "Ticket"}, {"support": drafts}, branches)
    return Tree(seed, [root, *reviews], {"task": task})


def make_single_tree(text: str, reward: float, success: bool | None = None, seed: int = 0, **fields) -> Tree:
    branch = Branch({"support": 0}, reward, value=reward, success=success, **fields)
    return Tree(seed, [Node(0, {"support": "Ticket"}, {"support": [Sample(text)]}, [branch])])


def write_run(path: Path, shift: float = 0.0, text: str = "close refund", **config: object) -> RunFolder:
    """Three steps, whose second has the only fork. `shift` is added to every figure."""
    directory = RunFolder(path)
    directory.write_config({"seed": 0, "output_dir": str(path), **config})
    for step, score in enumerate((0.5, 0.1, 0.6), start=1):
        row = {"phase": "train", "step": step, "score": score + shift, "support/kl": step / 10}
        directory.append_metrics(row | ({"parts/penalty/violation": -0.125} if step == 2 else {}))
        trees = [make_single_tree("close deny", 1.0, True), fork(bad=text)]
        directory.write_trees("train", step, trees if step == 2 else trees[:1])
    unchanged = make_single_tree("same", 1.0, True, seed=1)
    directory.write_trees("warm_start", 0, [make_single_tree(text, 0.0, False), unchanged])
    directory.write_trees("trained", 3, [make_single_tree("close credit", 1.0, True), unchanged])
    results = {
        "trained": Result(0.8 + shift, 0.7, 2, (0.6, 0.95)),
        "warm_start": Result(0.5, 0.4, 2, (0.1, 0.9)),
    }
    baselines = {"expert": Result(1.0, 1.0, 2)}
    roles = ["support", "supervisor"]
    directory.write_summary(
        Summary(status="finished", roles=roles, steps=3, eval=results, baselines=baselines)
    )
    return directory


def update_summary(directory: RunFolder, **fields: object) -> RunFolder:
    directory.write_summary(replace(directory.summary(), **fields))
    return directory


def write_sweep(path: Path) -> Path:
    """Two modes, two seeds each. `width` always changes with the mode."""
    for job, (mode, seed) in enumerate([("aligned", 0), ("aligned", 1), ("cross", 0), ("cross", 1)]):
        write_run(path / str(job), shift=seed / 10, joint_mode=mode, seed=seed, tree={"width": len(mode)})
    return path


def build_tree(*episodes: str) -> Tree:
    """Merge scripts such as `a look | a x: words, b ok =1` at their common prefixes.

    `|` ends a turn and `,` an action. Text after `:` is free text. `=` gives a reward, and an episode
    succeeds if its last reward is above 0.
    """
    nodes = [Node(0, {})]
    for episode in episodes:
        actions = [
            (turn, text) for turn, texts in enumerate(episode.split(" | ")) for text in texts.split(", ")
        ]
        node = nodes[0]
        for count, (turn, action) in enumerate(actions, start=1):
            action, _, reward = action.partition(" =")
            role, text = action.split(" ", 1)
            node.turn, node.prompts[role], samples = turn, "Task", node.samples.setdefault(role, [])
            if text not in [sample.text for sample in samples]:
                node.branches.append(Branch({role: len(samples)}, float(reward or 0)))
                samples.append(Sample(text, decision=text.partition(":")[0]))
            branch = node.branches[[sample.text for sample in samples].index(text)]
            if count == len(actions):
                branch.success = branch.reward > 0
                branch.cause, branch.cause_kind = (None, None) if branch.success else (CAUSE, "wrong remedy")
            else:
                if branch.child is None:
                    branch.child = len(nodes)
                    nodes.append(Node(turn, {}))
                node = nodes[branch.child]
    compute_returns(tree := Tree(0, nodes))
    return tree


class KnownFault(NamedTuple):
    tree: Tree
    turn: int
    """Counted from 1, as on pages."""
    role: str
    text: str


# Each case: the better episode, the worse one, and the faulty action's turn, role and text.
_FAULTS = {
    "first role": ("a right, b ok =1", "a wrong, b ok =0", 1, "a", "wrong"),
    "second role after the same draft": ("a right, b ok =1", "a right, b veto =0", 1, "b", "veto"),
    "second role after other words": ("a right: hi, b ok =1", "a right: yo, b veto =0", 1, "b", "veto"),
    "third role": ("a ask, b pass, c grant =1", "a ask, b pass, c refuse =0", 1, "c", "refuse"),
    "missed review": ("a wrong, b fix | a right, b ok =1", "a wrong, b ok =0", 1, "b", "ok"),
    "ignored review": (
        *("a wrong, b fix | a right, b ok =1", "a wrong, b fix | a wrong, b ok =0"),
        *(2, "a", "wrong"),
    ),
    "obeyed a wrong review": (
        "a x, b fix | a right, b ok =1",
        "a x, b mislead | a wrong, b ok =0",
        1,
        "b",
        "mislead",
    ),
    "third role after a shared action": (
        "a x, b pass, c grant =1",
        "a y, b pass, c refuse =0",
        1,
        "c",
        "refuse",
    ),
    "corrected but slower": (
        "a right: hi, b ok =1",
        "a wrong, b fix | a right: yo, b ok =0.8",
        1,
        "a",
        "wrong",
    ),
    "harmless reordering first": (
        *("a x | a y | a right, b ok =1", "a y | a x | a wrong, b ok =0"),
        *(3, "a", "wrong"),
    ),
    "harmless extra action first": ("a x | a right =1", "a x | a y | a wrong =0", 3, "a", "wrong"),
    "extra action and a missed review": (
        *("a x | a wrong, b fix | a right, b ok =1", "a y | a x | a wrong, b ok =0"),
        *(3, "b", "ok"),
    ),
    "small penalty before the fault": (
        "a x | a right =1",
        "a junk =-0.1 | a x | a wrong =0",
        3,
        "a",
        "wrong",
    ),
    "penalty before a harmless action": (
        "a x | a right =1",
        "a junk =-0.3 | a x | a y | a right =1",
        1,
        "a",
        "junk",
    ),
    "skipped action": ("a x | a right, b ok =1", "a right, b ok =0", 1, "a", "right"),
    "free text": (
        "a x | a y | a right: true, b ok =1",
        "a y | a x | a right: lie, b ok =0",
        3,
        "a",
        "right: lie",
    ),
    "reward in every turn": ("a p =1 | a q =1 | a r =1", "a s =1 | a t =0 | a u =1", 2, "a", "t"),
}
KNOWN_FAULTS = {
    name: KnownFault(build_tree(better, worse), *fault) for name, (better, worse, *fault) in _FAULTS.items()
}
KNOWN_FAULTS["fork below a fork"] = KnownFault(
    build_tree("a x | a right =1", "a y | a wrong =0", "a y | a right =0.9"), 2, "a", "wrong"
)
