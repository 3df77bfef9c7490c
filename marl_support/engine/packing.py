"""Split a trie that is too large for one pass into packs, and the prefixes that several packs share."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from marl_support.engine.trie import get_common_prefix_length

Pack = list[int]
"""The indices of the sequences that one pass finishes."""


class SharedPrefix(NamedTuple):
    """A prefix that is computed once for all its parts."""

    prefix: list[int]
    parts: list[Pack | SharedPrefix]


def plan_packs(sequences: Sequence[list[int]], budget: int) -> list[Pack | SharedPrefix]:
    """A pack with its shared prefixes holds at most `budget` tokens, or 1.5 times its longest sequence."""
    order = sorted(range(len(sequences)), key=sequences.__getitem__)
    rows = [np.array(sequences[index]) for index in order]
    shared = [0, *itertools.starmap(get_common_prefix_length, itertools.pairwise(rows))]
    totals = [0, *itertools.accumulate(len(row) - known for row, known in zip(rows, shared, strict=False))]

    def fits_budget(start: int, stop: int, prefix_length: int) -> bool:
        return shared[start] + totals[stop] - totals[start] <= max(budget, prefix_length * 3 // 2)

    def split_range(start: int, stop: int, prefix_length: int) -> list[Pack | SharedPrefix]:
        if stop - start == 1 or fits_budget(start, stop, prefix_length):
            return [order[start:stop]]
        common = min(shared[start + 1 : stop])
        # Computing a short prefix again costs less than a pass of its own.
        new_prefix_length = common if common - prefix_length > budget // 16 else prefix_length
        forks = [start, *(index for index in range(start + 1, stop) if shared[index] == common), stop]
        parts: list[Pack | SharedPrefix] = []
        for first, end in itertools.pairwise(forks):
            if (
                parts
                and isinstance(last := parts[-1], list)
                and fits_budget(first - len(last), end, new_prefix_length)
            ):
                last += order[first:end]
            else:
                parts += split_range(first, end, new_prefix_length)
        return (
            [SharedPrefix(sequences[order[start]][:common], parts)]
            if new_prefix_length > prefix_length
            else parts
        )

    return split_range(0, len(order), 0) if order else []
