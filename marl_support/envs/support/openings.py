"""Where a ticket's first message comes from."""

from collections.abc import Callable
from random import Random
from typing import NamedTuple

from marl_support.envs.protocol import Split
from marl_support.envs.support.domain import Domain

HINGLISH_OPENING_RATE = 0.12


class Facts(NamedTuple):
    """The record behind a message. A value that is None is generated."""

    status: str | None = None
    """The name of one of the family's findings."""
    amount: float | None = None
    currency: str | None = None
    """None is the domain's currency."""
    age_days: int | None = None


class Opening(NamedTuple):
    text: str
    family: str
    facts: Facts = Facts()
    language: str = "english"


type OpeningSource = Callable[[Random, Split, tuple[str, ...]], Opening]
"""Draws a message for a split. It receives the families that suit the task, and may return another."""


def draw_domain_opening(domain: Domain, rng: Random, split: Split, families: tuple[str, ...]) -> Opening:
    """With `domain` bound, the `OpeningSource` of the domain file's own messages."""
    name = rng.choice(families)
    family = domain.spec.families[name]
    if rng.random() < HINGLISH_OPENING_RATE and family.hinglish_openings:
        return Opening(rng.choice(family.hinglish_openings.get(split)), name, language="hinglish")
    return Opening(rng.choice(family.openings.get(split)), name)
