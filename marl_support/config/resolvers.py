"""The OmegaConf resolvers that the launchers' configs use."""

from omegaconf import OmegaConf


def count_gpus(device: str) -> int | None:
    """How many GPUs a cluster job with this `device` setting requests."""
    return 1 if device.startswith("cuda") else None


def register_resolvers() -> None:
    OmegaConf.register_new_resolver("count_gpus", count_gpus, replace=True)
