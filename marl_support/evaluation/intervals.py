"""95% intervals. None has zero width."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, pstdev, stdev

lazy from scipy.special import stdtrit

CONFIDENCE = 0.95
_QUANTILE = (1 + CONFIDENCE) / 2
_Z = NormalDist().inv_cdf(_QUANTILE)


def compute_wilson_interval(rate: float, count: int) -> tuple[float, float]:
    """Wilson's interval of a proportion. Unlike scipy's, it takes the fractional counts of several trials."""
    centre = rate + _Z**2 / (2 * count)
    margin = _Z * math.sqrt(max(rate * (1 - rate), 0.0) / count + _Z**2 / (4 * count**2))
    scale = 1 + _Z**2 / count
    low, high = (centre - margin) / scale, (centre + margin) / scale
    return 0.0 if rate <= 0 else low, 1.0 if rate >= 1 else high


def compute_paired_proportion_interval(differences: Sequence[float]) -> tuple[float, float]:
    """Bonett and Price's interval: a normal one, after one pair is added in each direction."""
    adjusted = [*differences, -1.0, 1.0]
    centre, margin = fmean(adjusted), _Z * pstdev(adjusted) / math.sqrt(len(adjusted))
    return max(centre - margin, -1.0), min(centre + margin, 1.0)


def compute_paired_score_interval(
    differences: Sequence[float], score_range: float
) -> tuple[float, float] | None:
    """Student's interval of the mean difference.

    Equal differences have no spread to measure. The fraction of scenarios that could still differ is then
    bounded by the binomial, and each by `score_range`. If that is 0 too, there is no interval.
    """
    mean, count = fmean(differences), len(differences)
    margin = float(stdtrit(count - 1, _QUANTILE)) * stdev(differences) / math.sqrt(count)
    if margin <= 1e-9 * max(abs(mean), score_range):
        margin = score_range * (1 - (1 - CONFIDENCE) ** (1 / count))
    return (mean - margin, mean + margin) if margin else None
