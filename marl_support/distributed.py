"""All communication between the processes of `torchrun` or `accelerate launch`. One process needs none."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from statistics import fmean

lazy import torch
lazy from torch import Tensor
lazy from torch import distributed as dist

COLLECTIVE_TIMEOUT = timedelta(hours=24)
"""A rank waits inside a collective for another's slow judge, or for the main process's report."""


@contextmanager
def join_process_group(device: torch.device) -> Iterator[None]:
    """Join the launcher's processes, unless the caller has done so. Objects always travel over gloo."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or dist.is_initialized():
        yield
        return
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, timeout=COLLECTIVE_TIMEOUT)
    try:
        yield
    finally:
        dist.destroy_process_group()


def _is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def get_rank() -> int:
    return dist.get_rank() if _is_distributed() else 0


def is_first_rank() -> bool:
    """As the launcher numbers the processes. It is valid outside a process group too."""
    return os.environ.get("RANK", "0") == "0"


def is_main_process() -> bool:
    """The main process writes the run and logs."""
    return get_rank() == 0


def get_local_shard[Item](items: Sequence[Item]) -> Sequence[Item]:
    """Return this rank's contiguous shard of `items`. `gather_objects` restores the order."""
    if not _is_distributed():
        return items
    rank, size = dist.get_rank(), dist.get_world_size()
    return items[len(items) * rank // size : len(items) * (rank + 1) // size]


def gather_objects[Item](items: Sequence[Item]) -> list[Item]:
    """Every rank's `items`, in rank order."""
    if not _is_distributed():
        return list(items)
    shards: list[Sequence[Item]] = [[] for _ in range(dist.get_world_size())]
    dist.all_gather_object(shards, items)
    return [item for shard in shards for item in shard]


def broadcast_object[Item](item: Item) -> Item:
    """The main process's `item`. Every rank waits here for the others."""
    return gather_objects([item])[0]


def all_reduce_sum(count: int) -> int:
    return sum(gather_objects([count]))


def all_reduce_metrics(metrics: Mapping[str, float]) -> dict[str, float]:
    """The sum of each metric over the ranks that have it."""
    totals: Counter[str] = Counter()
    for shard in gather_objects([metrics]):
        totals.update(shard)
    return dict(totals)


def all_reduce_means(metrics: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """The mean of each metric's values from all ranks. A metric with no values is left out."""
    merged = defaultdict[str, list[float]](list)
    for name, values in gather_objects(list(metrics.items())):
        merged[name] += map(float, values)
    return {name: fmean(values) for name, values in sorted(merged.items()) if values}


def all_reduce_gradients(parameters: Sequence[Tensor]) -> None:
    """Leave every parameter with the sum of its gradients, also where this process had no samples."""
    for parameter in parameters:
        if parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
    if _is_distributed():
        flat = torch.cat([parameter.grad.flatten() for parameter in parameters])  # type: ignore[union-attr]
        dist.all_reduce(flat)
        for parameter, part in zip(parameters, flat.split([p.numel() for p in parameters]), strict=True):
            parameter.grad = part.view_as(parameter)
