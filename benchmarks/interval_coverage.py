"""Measure by simulation how often the intervals of `compare` contain the true value.

python -m benchmarks.interval_coverage
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from marl_support.analysis.comparison_statistics import Estimate, Outcomes, estimate_difference, estimate_mean

SCENARIO_SPREAD = 1.0
INTERACTION_SPREAD = 0.4
"""How much a scenario's difficulty depends on the variant."""


class Coverage(NamedTuple):
    mean: float
    paired_difference: float
    unpaired_difference: float


def measure_coverage(
    seed_count: int, scenario_count: int, rate: float, seed_spread: float, is_proportion: bool, repeats: int
) -> Coverage:
    """An episode's score is a sum of normal effects, and it succeeds when that is positive.

    The variant succeeds at `rate`, and the baseline at 0.9 times that.
    """
    rng = np.random.default_rng(0)
    spread = math.hypot(SCENARIO_SPREAD, INTERACTION_SPREAD, seed_spread, 0.5)
    offsets = [spread * float(ndtri(value)) for value in (rate, 0.9 * rate)]
    true_means = [float(ndtr(offset / spread)) if is_proportion else offset for offset in offsets]

    def sample_outcomes(offset: float, difficulty: Outcomes) -> Outcomes:
        scores = offset + difficulty + rng.normal(0, INTERACTION_SPREAD, scenario_count)
        scores = scores + rng.normal(0, seed_spread, (seed_count, 1))
        scores += rng.normal(0, 0.5, scores.shape)
        return (scores > 0).astype(float) if is_proportion else scores

    def contains(estimate: Estimate, value: float) -> bool:
        return estimate.interval is not None and estimate.interval[0] <= value <= estimate.interval[1]

    hits, true_difference = [], true_means[0] - true_means[1]
    for _ in range(repeats):
        difficulty = rng.normal(0, SCENARIO_SPREAD, scenario_count)
        variant, baseline = (sample_outcomes(offset, difficulty) for offset in offsets)
        differences = [
            estimate_difference(variant, baseline, is_proportion, paired) for paired in (True, False)
        ]
        hits.append(
            [contains(estimate_mean(variant, is_proportion), true_means[0])]
            + [contains(difference, true_difference) for difference in differences]
        )
    return Coverage(*np.mean(hits, axis=0).tolist())


def main() -> None:
    print("| Seeds | Mean | Difference, same seeds | Difference, other seeds |\n|---|---|---|---|")
    metrics = ((0.5, True), (0.95, True), (0.5, False))
    for seed_count in (2, 3, 5, 10):
        cases = itertools.product((30, 300), metrics, (0.0, 0.15, 0.5))
        results = [
            measure_coverage(seed_count, scenario_count, rate, seed_spread, is_proportion, repeats=1000)
            for scenario_count, (rate, is_proportion), seed_spread in cases
        ]
        cells = (f"{min(column):.1%} to {max(column):.1%}" for column in zip(*results, strict=True))
        print(f"| {seed_count} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
