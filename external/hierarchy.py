"""The default transition: each role is told everything that it may see, feedback and directives included."""

from collections.abc import Sequence

from marl_support.envs.protocol import Observation, render


def transition(observations: Sequence[Observation]) -> list[str]:
    return [render(observation.lines) for observation in observations]
