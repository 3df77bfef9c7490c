"""Everything that `evaluate` reports of a set of episodes."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from math import comb
from statistics import fmean

from marl_support.envs.protocol import RateDefinition
from marl_support.evaluation.episodes import compute_outcome, compute_result, defines_success
from marl_support.evaluation.intervals import compute_wilson_interval
from marl_support.records.evaluation import Rate, Scorecard
from marl_support.records.tree import Tree


def compute_scorecard(
    trees: Sequence[Tree],
    definitions: Mapping[str, RateDefinition],
    env_fingerprint: str | None = None,
    split_size: int | None = None,
) -> Scorecard:
    result = compute_result(trees, env_fingerprint, split_size)
    scored = [tree for tree in trees if not tree.failed]
    leaves = [branch for tree in scored for branch, _, _ in tree.leaves()]
    totals: Counter[str] = Counter()
    for leaf in leaves:
        totals.update(leaf.facts)
    rates = {
        name: compute_rate(totals[numerator], totals[denominator])
        if denominator
        else compute_rate(sum(leaf.facts.get(numerator, 0) > 0 for leaf in leaves), len(leaves))
        for name, (numerator, denominator) in definitions.items()
        if numerator in totals or denominator in totals
    }
    return Scorecard(
        result,
        pass_k=compute_pass_k(scored) if defines_success(scored) else {},
        rates=rates,
        facts={name: total / len(scored) for name, total in totals.items()},
        causes=dict(Counter(leaf.cause_kind for leaf in leaves if leaf.cause_kind).most_common()),
    )


def compute_label_scorecards(
    trees: Sequence[Tree], definitions: Mapping[str, RateDefinition], env_fingerprint: str | None = None
) -> dict[str, dict[str, Scorecard]]:
    """A scorecard for each value of each label. A value with no scored episode is omitted."""
    groups: dict[tuple[str, str], list[Tree]] = defaultdict(list)
    for tree in trees:
        for pair in tree.labels.items():
            groups[pair].append(tree)
    cards: dict[str, dict[str, Scorecard]] = {label: {} for label, _ in groups}
    for (label, value), group in sorted(groups.items()):
        if not all(tree.failed for tree in group):
            cards[label][value] = compute_scorecard(group, definitions, env_fingerprint)
    return cards


def compute_pass_k(trees: Sequence[Tree]) -> dict[int, float]:
    """The probability that k trials of a scenario all succeed, over the scenarios with at least k trials."""
    trials: Counter[int] = Counter()
    successes: Counter[int] = Counter()
    for tree in trees:
        trials[tree.seed] += 1
        successes[tree.seed] += round(compute_outcome(tree)[0])
    return {
        k: fmean(comb(successes[seed], k) / comb(n, k) for seed, n in trials.items() if n >= k)
        for k in range(1, max(trials.values()) + 1)
    }


def compute_rate(count: float, out_of: float) -> Rate:
    """A ratio of two facts can exceed 1. It is then no proportion, and has no Wilson interval."""
    if not out_of:
        return Rate(None, 0, 0, None)
    is_proportion = 0 <= count <= out_of and out_of >= 1
    interval = compute_wilson_interval(count / out_of, round(out_of)) if is_proportion else None
    return Rate(count / out_of, round(count), round(out_of), interval)
