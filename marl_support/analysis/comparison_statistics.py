"""95% intervals that count both the spread between seeds and the sample of scenarios.

The input is a matrix of outcomes, with a row per seed and a column per scenario. Seeds and scenarios are
crossed random effects. The variance comes from a two-way analysis of variance, and its degrees of freedom
from Satterthwaite's approximation.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import stdtr, stdtrit

from marl_support.evaluation.intervals import CONFIDENCE

type Outcomes = NDArray[np.float64]


class Estimate(NamedTuple):
    mean: float
    interval: tuple[float, float] | None = None
    """None with one seed or one scenario, or when every score is equal."""
    probability_positive: float | None = None
    """For a difference: the probability that it is above 0, under a flat prior."""


class VarianceTerm(NamedTuple):
    variance: float
    degrees_of_freedom: float


def estimate_mean(outcomes: Outcomes, is_proportion: bool) -> Estimate:
    mean, scenario_count = float(outcomes.mean()), outcomes.shape[1]
    if min(outcomes.shape) < 2:
        return Estimate(mean)
    terms = _list_variance_terms([outcomes])
    if not is_proportion:
        return Estimate(mean, _make_estimate(mean, terms, float(np.ptp(outcomes))).interval)
    variance, degrees_of_freedom = _combine_terms(terms)
    # Korn and Graubard: Wilson's interval, at the number of independent episodes that has this variance.
    # More seeds cannot reveal a rare kind of scenario that the sample missed, hence the cap.
    count = min(mean * (1 - mean) / variance, scenario_count) if variance > 1e-15 else scenario_count
    ratio = _get_quantile(degrees_of_freedom) ** 2 / count
    margin = math.sqrt(ratio * mean * (1 - mean) + ratio**2 / 4)
    low, high = ((mean + ratio / 2 + sign * margin) / (1 + ratio) for sign in (-1, 1))
    return Estimate(mean, (min(max(low, 0.0), mean), max(min(high, 1.0), mean)))


def estimate_difference(
    variant: Outcomes, baseline: Outcomes, is_proportion: bool, same_seeds: bool
) -> Estimate:
    """`variant` minus `baseline`. Columns are the same scenarios, and with `same_seeds` so are the rows."""
    mean, scenario_count = float(variant.mean() - baseline.mean()), variant.shape[1]
    if min(*variant.shape, *baseline.shape) < 2:
        return Estimate(mean)
    terms = _list_variance_terms([variant - baseline] if same_seeds else [variant, -baseline])
    outcome_range = 1.0 if is_proportion else float(np.ptp(np.concatenate([variant, baseline])))
    # As in Bonett and Price's interval, one more scenario in each direction keeps the width above 0.
    if is_proportion or _combine_terms(terms).variance <= 1e-18 * outcome_range**2:
        terms.append(VarianceTerm(2 * (outcome_range / (scenario_count + 2)) ** 2, math.inf))
    estimate = _make_estimate(mean, terms, outcome_range)
    if is_proportion and estimate.interval:
        return estimate._replace(interval=(max(estimate.interval[0], -1.0), min(estimate.interval[1], 1.0)))
    return estimate


def _list_variance_terms(matrices: Sequence[Outcomes]) -> list[VarianceTerm]:
    """The variance of the sum of the matrices' means. They share their scenarios, but not their seeds."""
    scenario_count = matrices[0].shape[1]
    terms, residual_variance = [], 0.0
    for matrix in matrices:
        seed_count, seed_means = len(matrix), matrix.mean(axis=1, keepdims=True)
        terms.append(VarianceTerm(float(seed_means.var(ddof=1)) / seed_count, seed_count - 1))
        residuals = matrix - seed_means - matrix.mean(axis=0) + matrix.mean()
        residual_variance += (
            float(np.square(residuals).sum()) / (seed_count - 1) / (scenario_count - 1) / seed_count
        )
    # The spread of the seeds' means includes the residual noise already, so it is not counted again.
    scenario_means = np.sum([matrix.mean(axis=0) for matrix in matrices], axis=0)
    scenario_variance = max(float(scenario_means.var(ddof=1)) - residual_variance, 0.0)
    return [*terms, VarianceTerm(scenario_variance / scenario_count, scenario_count - 1)]


def _combine_terms(terms: Sequence[VarianceTerm]) -> VarianceTerm:
    total = sum(term.variance for term in terms)
    if total <= 0:
        return VarianceTerm(0.0, math.inf)
    # A few seeds can agree by chance. The squared fractions of Satterthwaite's formula would then claim too
    # many degrees of freedom, so the fractions enter linearly.
    inverse = sum(term.variance / total / term.degrees_of_freedom for term in terms)
    return VarianceTerm(total, 1 / inverse if inverse else math.inf)


def _get_quantile(degrees_of_freedom: float) -> float:
    return float(stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2))


def _make_estimate(mean: float, terms: Sequence[VarianceTerm], outcome_range: float) -> Estimate:
    variance, degrees_of_freedom = _combine_terms(terms)
    if not outcome_range or not variance:
        return Estimate(mean)
    error = math.sqrt(variance)
    margin = _get_quantile(degrees_of_freedom) * error
    return Estimate(mean, (mean - margin, mean + margin), float(stdtr(degrees_of_freedom, mean / error)))
