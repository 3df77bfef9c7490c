"""Stock CoMLRL and TRL trainers on our environments."""

from marl_support.backends.comlrl import ComlrlBackend
from marl_support.backends.trl import TrlBackend
from marl_support.training.backend import Backend
from marl_support.training.settings import TrainSettings


def load_backend(settings: TrainSettings) -> Backend | None:
    """None stands for the native engine. This imports neither torch nor the backend's library."""
    backends: dict[str, Backend] = {"comlrl": ComlrlBackend(), "trl": TrlBackend()}
    return backends.get(settings.backend.name)
