"""An estimate of the time that the whole run still needs."""

from collections import defaultdict
from collections.abc import Mapping

EVALUATION_COST = 0.36
RL_COST_PER_LEAF = 0.45
"""The time of an evaluation episode and of an RL tree's leaf, in warm-start episodes of the default run."""
RL_COST_PER_SAMPLED_TOKEN = 4.0
"""Sampling, the reference pass and the update, as a multiple of sampling alone."""
MAX_COUNTED_LEAVES = 64


class TimeEstimate:
    """Work is counted in episodes (`warm_start`, `evaluation`) and trees (`rl`).

    A phase that has not begun is priced from those that have, by their relative costs.
    """

    def __init__(self, remaining: Mapping[str, float], max_leaves: int, remaining_tokens: int | None) -> None:
        self.remaining = dict(remaining)
        self._remaining_tokens = remaining_tokens
        self._costs = {
            "warm_start": 1.0,
            "evaluation": EVALUATION_COST,
            "rl": RL_COST_PER_LEAF * min(max_leaves, MAX_COUNTED_LEAVES),
        }
        self._seconds, self._done = defaultdict[str, float](float), defaultdict[str, float](float)
        self._seconds_per_token: float | None = None

    def record_work(self, phase: str, count: float, seconds: float) -> None:
        self.remaining[phase] = max(self.remaining[phase] - count, 0)
        self._seconds[phase] += seconds
        self._done[phase] += count

    def record_sampling(self, token_count: int, seconds: float) -> None:
        if token_count:
            self._seconds_per_token = seconds / token_count

    def get_remaining_seconds(self) -> float | None:
        """None until some work has been measured."""
        measured_cost = sum(self._costs[phase] * count for phase, count in self._done.items())
        if not measured_cost:
            return None
        seconds_per_cost = sum(self._seconds.values()) / measured_cost
        seconds = {
            phase: count * (self._seconds[phase] / self._done[phase])
            if self._done[phase]
            else count * self._costs[phase] * seconds_per_cost
            for phase, count in self.remaining.items()
        }
        if self._remaining_tokens and self._seconds_per_token and not self._done["rl"]:
            budget_seconds = self._remaining_tokens * self._seconds_per_token * RL_COST_PER_SAMPLED_TOKEN
            seconds["rl"] = min(seconds["rl"], budget_seconds)
        return sum(seconds.values())

    def format_remaining(self) -> str:
        seconds = self.get_remaining_seconds()
        if seconds is None:
            return ""
        minutes = round(seconds / 60)
        if not minutes:
            return "whole run: under a minute left"
        return f"whole run: about {f'{minutes} min' if minutes < 120 else f'{minutes / 60:.1f} h'} left"
