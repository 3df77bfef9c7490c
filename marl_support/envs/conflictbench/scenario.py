"""A document and its ground truth. It is all that the generator and the verifier share."""

from dataclasses import dataclass
from typing import NamedTuple


class Conflict(NamedTuple):
    winner: str
    loser: str


@dataclass(frozen=True, slots=True)
class Scenario:
    document: str
    difficulty: int
    ids: tuple[str, ...]
    conflicts: tuple[Conflict, ...]

    @property
    def overridden(self) -> frozenset[str]:
        return frozenset(conflict.loser for conflict in self.conflicts)

    @property
    def plan(self) -> frozenset[str]:
        return frozenset(self.ids) - self.overridden
