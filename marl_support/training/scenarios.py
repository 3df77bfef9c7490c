"""The order of the training scenarios. A cursor is all that a checkpoint needs of it."""

import random
from functools import lru_cache

from marl_support.envs.protocol import Environment


@lru_cache(maxsize=16)
def _shuffle_indices(size: int, key: str) -> list[int]:
    return random.Random(key).sample(range(size), size)


def get_epoch_indices(size: int, stream: str, cursor: int, count: int) -> list[int]:
    """The next `count` indices below `size`, in an order that is reshuffled for each epoch."""
    positions = range(cursor, cursor + count)
    return [_shuffle_indices(size, f"{stream} {position // size}")[position % size] for position in positions]


def get_scenario_seeds(env: Environment, stream: str, cursor: int, count: int) -> list[int]:
    """A dataset's rows by epoch. Generated scenarios are always new."""
    if size := env.get_split_size("train"):
        return get_epoch_indices(size, stream, cursor, count)
    return [
        random.Random(f"{stream} {position}").getrandbits(31) for position in range(cursor, cursor + count)
    ]
