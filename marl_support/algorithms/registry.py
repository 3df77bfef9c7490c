"""Build the algorithm that the settings name."""

import inspect
from typing import Any

from marl_support.algorithms.base import Algorithm
from marl_support.algorithms.iac import IAC
from marl_support.algorithms.maac import MAAC
from marl_support.algorithms.magrpo import MAGRPO
from marl_support.algorithms.mareinforce import MAREINFORCE
from marl_support.algorithms.maremax import MAReMax
from marl_support.algorithms.marloo import MARLOO
from marl_support.algorithms.rejection_sampling import RejectionSampling
from marl_support.algorithms.settings import LearningSettings
from marl_support.envs import plugins
from marl_support.errors import UserError

BUILT_IN_ALGORITHMS: frozendict[str, type[Algorithm]] = frozendict(
    magrpo=MAGRPO,
    mareinforce=MAREINFORCE,
    marloo=MARLOO,
    maremax=MAReMax,
    maac=MAAC,
    iac=IAC,
    rejection_sampling=RejectionSampling,
)


def build_algorithm(settings: LearningSettings) -> Algorithm:
    name, target = settings.algorithm.name, settings.algorithm.target
    arguments = settings.algorithm.model_extra or {}
    if target is None and (target := BUILT_IN_ALGORITHMS.get(name)) is None:
        raise UserError(
            f"algorithm.name={name} is unknown. Use {', '.join(BUILT_IN_ALGORITHMS)} or algorithm._target_."
        )
    if isinstance(target, str):
        target = plugins.load(target, "algorithm._target_")
    if isinstance(target, Algorithm):
        if arguments:
            raise UserError(f"algorithm.{next(iter(arguments))} has no effect on an instance of {name}.")
        algorithm = target
    elif isinstance(target, type) and issubclass(target, Algorithm):
        algorithm = _construct_algorithm(target, arguments)
    else:
        raise UserError(f"algorithm._target_: {name} is not a subclass of {Algorithm.__module__}.Algorithm.")
    algorithm.settings = settings
    return algorithm


def _construct_algorithm(algorithm_class: type[Algorithm], arguments: dict[str, Any]) -> Algorithm:
    name = algorithm_class.__name__
    if inspect.isabstract(algorithm_class):
        raise UserError(f"{name} must implement {', '.join(sorted(algorithm_class.__abstractmethods__))}.")
    if unknown := arguments.keys() - plugins.select_arguments(algorithm_class, arguments).keys():
        raise UserError(f"algorithm.{min(unknown)}: the constructor of {name} has no such argument.")
    with plugins.wrap_user_errors(algorithm_class):
        return algorithm_class(**arguments)
