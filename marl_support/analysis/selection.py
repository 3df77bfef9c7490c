"""Choose which trees a report holds, when they do not all fit."""

from typing import Any

import msgspec
import pandas as pd

from marl_support.analysis.grouping import EVALUATION_STAGES
from marl_support.analysis.runs import TRAINING_STAGES, Runs
from marl_support.analysis.view import TreeView, pack_tree, render_transcript

MAX_TREES = 2000
MAX_PAIRS = 12
MAX_LABEL_VALUES = 50
"""A label with more values, such as a row's id, is not a category to take examples of."""
STEP_KEY = ["run", "stage", "step"]
LIST_COLUMNS = ["penalties", "causes", "faulty_roles", "channels", "flags"]
ENTRY_COLUMNS = ["tree", "group", *STEP_KEY, "outcome", "score", "spread", *LIST_COLUMNS, "labels"]


def encode_script_data(value: Any) -> bytes:
    """JSON that cannot end the script element which holds it."""
    return msgspec.json.encode(value).replace(b"<", rb"\u003c")


def sort_by_priority(trees: pd.DataFrame) -> list[int]:
    """Tree numbers: one example of each value of every filter, then rounds over all steps.

    The rounds take each step's lowest score, one tree for each of its causes of failure, its highest score,
    and then the rest in a fixed random order.
    """
    trees = trees.sample(frac=1, random_state=0)
    scores = trees.groupby(STEP_KEY)["score"]
    rounds = scores.cumcount() + 3
    rounds[scores.rank(method="first", ascending=False) == 1] = 2
    failures = trees.sort_values("score", kind="stable").explode("causes").dropna(subset="causes")
    rounds[failures.drop_duplicates([*STEP_KEY, "causes"]).index.unique()] = 1
    rounds[scores.rank(method="first", na_option="top") == 1] = 0
    labels = pd.DataFrame(trees["labels"].tolist(), index=trees.index)
    categories = [labels[name] for name in labels if labels[name].nunique() <= MAX_LABEL_VALUES]
    for values in [trees["outcome"], *(trees[name].explode() for name in LIST_COLUMNS), *categories]:
        rounds[values.dropna().drop_duplicates().index.unique()] = -1
    return trees["tree"][rounds.sort_values(kind="stable").index].tolist()


def _keep_within(entries: list[dict[str, Any]], max_bytes: int) -> list[dict[str, Any]]:
    kept = []
    for entry in entries:
        size = len(encode_script_data(entry)) + 1
        if size <= max_bytes:
            kept.append(entry)
            max_bytes -= size
    return kept


def select_trees(runs: Runs, max_bytes: int) -> list[dict[str, Any]]:
    """The tree list's entries. `key` identifies a tree in URLs: unlike its number, it survives new steps."""
    numbers = sort_by_priority(runs.trees)[:MAX_TREES]
    rows = runs.trees.loc[numbers, ENTRY_COLUMNS].to_dict("index")
    indices = runs.trees.groupby(STEP_KEY).cumcount().to_dict()
    entries: dict[int, dict[str, Any]] = {}
    for number, tree in runs.read_trees(numbers):
        entry = entries[number] = {str(name): value for name, value in rows[number].items()}
        team_name = runs.team_names[entry["run"]].get(tree.stage)
        prefix = f"{entry['run']}-" if len(runs.directories) > 1 else ""
        entry.update(
            key=f"{prefix}{tree.stage}-{tree.step}-{indices[number]}",
            team=team_name,
            title=TreeView(tree, team_name).title,
            packed=pack_tree(tree),
        )
    kept = _keep_within([entries[number] for number in numbers], max_bytes)
    return sorted(kept, key=lambda entry: entry["tree"])


def count_failures(runs: Runs) -> list[dict[str, Any]]:
    """For each run, stage and step, the number of stored trees, and of those with each cause of failure."""
    counts: dict[tuple[str, str, int], dict[str, Any]] = {}
    for run, stage, step, causes in runs.trees[[*STEP_KEY, "causes"]].itertuples(index=False):
        key = {"run": run, "group": runs.groups[run], "stage": stage, "step": step}
        team = {"team": runs.team_names[run].get(stage)}
        entry = counts.setdefault((run, stage, step), key | team | {"trees": 0, "causes": {}})
        entry["trees"] += 1
        for cause in causes:
            entry["causes"][cause] = entry["causes"].get(cause, 0) + 1
    return list(counts.values())


def select_pairs(runs: Runs, max_bytes: int) -> list[dict[str, Any]]:
    """Held-out scenarios as each stage or team played them. Gains and losses alternate, largest first."""
    order = [*TRAINING_STAGES, *reversed(EVALUATION_STAGES)]
    results = runs.results[~runs.results["baseline"]]
    outdated = results[results["env_fingerprint"] != results["run"].map(runs.fingerprints)]
    trees = runs.trees[runs.trees["stage"].isin(order)].dropna(subset="score")
    trees = trees[~trees.set_index(["run", "stage"]).index.isin(outdated.set_index(["run", "stage"]).index)]
    by_scenario: dict[tuple[str, int], dict[str, tuple[int, float]]] = {}
    columns = ["run", "scenario", "stage", "tree", "score"]
    for run, scenario, stage, number, score in trees[columns].itertuples(index=False):
        by_scenario.setdefault((run, scenario), {})[stage] = (number, score)
    scenarios = []
    for (run, _), played in by_scenario.items():
        stages = [stage for stage in order if stage in played]
        if len(stages) > 1 and stages[-1] in ("trained", "team"):
            change = played[stages[-1]][1] - played[stages[-2]][1]
            scenarios.append((change, len(stages), run, {stage: played[stage][0] for stage in stages}))
    ranked = sorted(scenarios, key=lambda scenario: scenario[:2], reverse=True)
    gains = [scenario for scenario in ranked if scenario[0] >= 0]
    losses = [scenario for scenario in reversed(ranked) if scenario[0] < 0]
    chosen = [side[index] for index in range(MAX_PAIRS) for side in (gains, losses) if index < len(side)]
    pairs = [_build_pair(runs, change, run, numbers) for change, _, run, numbers in chosen[:MAX_PAIRS]]
    return _keep_within(pairs, max_bytes)


def _build_pair(runs: Runs, change: float, run: str, numbers: dict[str, int]) -> dict[str, Any]:
    trees = dict(runs.read_trees(numbers.values()))
    columns = [
        {"stage": stage, "team": runs.get_team_name(run, stage), "html": render_transcript(trees[number])}
        for stage, number in numbers.items()
    ]
    words = [f"score {change:+.2f}", TreeView(next(iter(trees.values()))).scenario]
    return {"title": " · ".join(words + [run] * (len(runs.directories) > 1)), "columns": columns}
