"""Seed the global random generators for a block, so that users' own functions reproduce."""

import random
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

lazy import numpy as np


@contextmanager
def seed_global_generators(seed: int, *keys: object) -> Iterator[None]:
    """Seed Python's, numpy's and, if it is loaded, torch's generator, and restore them afterwards.

    Each step or batch seeds them from its own `keys`, so resuming needs no generator state.
    """
    if keys:
        seed = zlib.crc32(repr((seed, *keys)).encode())
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed % 2**32)
        if torch := sys.modules.get("torch"):
            devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
            stack.enter_context(torch.random.fork_rng(devices))
            torch.manual_seed(seed)
        yield
