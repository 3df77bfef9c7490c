"""Choose a device and a dtype, and report a device that is too small."""

import getpass
import itertools
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout
lazy import torch

from marl_support.engine.settings import ModelSettings
from marl_support.errors import UserError


def resolve_device(name: str) -> torch.device:
    """`name` is `auto`, `cpu`, `cuda` or `cuda:N`. A GPU also becomes torch's current device."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise UserError(
            f"device={name}, but torch sees no GPU. Set device=cpu, or install a CUDA build of torch."
        )
    gpu_count = torch.cuda.device_count()
    if ":" in name:
        index, source = int(name.partition(":")[2]), f"device={name}"
    elif rank := os.environ.get("LOCAL_RANK"):
        index, source = int(rank), f"LOCAL_RANK={rank}"
    else:
        index, source = (_claim_gpu(gpu_count)[0] if gpu_count > 1 else 0), f"device={name}"
    if index >= gpu_count:
        raise UserError(f"{source} needs {index + 1} GPUs, but torch sees {gpu_count}.")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


@cache
def _claim_gpu(gpu_count: int) -> tuple[int, FileLock]:
    """Return the GPU with the fewest of this user's jobs, and a lock that lasts as long as the process."""
    directory = Path(tempfile.gettempdir(), f"marl-support-{getpass.getuser()}")
    for attempt in itertools.count():
        job_count, index = divmod(attempt, gpu_count)
        lock = FileLock(directory / f"gpu-{torch.cuda.get_device_properties(index).uuid}-{job_count}.lock")
        with suppress(Timeout):
            lock.acquire(blocking=False)
            break
    return index, lock


def resolve_dtype(model: ModelSettings, device: torch.device) -> torch.dtype:
    if model.dtype != "auto":
        return getattr(torch, model.dtype)
    return torch.bfloat16 if device.type == "cuda" and torch.cuda.is_bf16_supported(False) else torch.float32


@contextmanager
def report_out_of_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise UserError(
            "The GPU is out of memory. Lower token_budget or cache_mib, or set activation_checkpointing=true "
            "or model.load_in_4bit=true."
        ) from error
