"""Reject a training setting that the chosen algorithm, backend or credit would ignore."""

from collections.abc import Iterator

from marl_support.config.invocation import Invocation
from marl_support.errors import UserError
from marl_support.training.settings import TrainSettings

CRITIC_ALGORITHMS = ("maac", "iac")
CRITIC_SETTINGS = ("discount", "critic_type", "critic_learning_rate", "epoch_size")
NATIVE_SETTINGS = (
    *("warmup_share", "decay_share", "advantage_scale", "advantage_floor"),
    *("depth_weighting", "root_share", "epoch_size"),
)
UNUSED_BY_BACKEND = frozendict(
    native=(), trl=NATIVE_SETTINGS, comlrl=(*NATIVE_SETTINGS, "clip_range", "max_grad_norm")
)


def reject_unused_training_settings(invocation: Invocation, settings: TrainSettings) -> None:
    """A setting at its default changes nothing. In a sweep over the choice, other jobs may use it."""
    for choice, value, names in _list_unused_settings(settings):
        for name in names:
            is_changed = getattr(settings, name) != TrainSettings.model_fields[name].default
            if is_changed and invocation.is_given(name) and choice not in invocation.swept_names:
                raise UserError(f"{name} has no effect with {choice}={value}. Omit it, or change {choice}.")


def _list_unused_settings(settings: TrainSettings) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    algorithm = settings.algorithm
    yield "backend", settings.backend.name, UNUSED_BY_BACKEND[settings.backend.name]
    if algorithm.target is None:  # A user's algorithm may read any setting.
        if algorithm.name not in CRITIC_ALGORITHMS:
            yield "algorithm", algorithm.name, CRITIC_SETTINGS
        if settings.credit == "team":
            yield "credit", settings.credit, ("role_share",)
