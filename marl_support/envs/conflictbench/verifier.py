"""Score any text against a scenario's ground truth."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from marl_support.envs.conflictbench import answer_format
from marl_support.envs.conflictbench.scenario import Scenario

WEIGHTS = {
    "final_state": 0.35,
    "no_contradictions": 0.25,
    "conflict_identification": 0.20,
    "efficiency": 0.10,
    "format_compliance": 0.10,
}
type Claim = tuple[str, ...]
"""One entry of `identified_conflicts`: two ids, then the winner's."""


@dataclass(frozen=True, slots=True)
class Score:
    rubrics: dict[str, float]

    @property
    def parts(self) -> dict[str, float]:
        return {name: WEIGHTS[name] * value for name, value in self.rubrics.items()}

    @property
    def composite(self) -> float:
        return round(sum(self.parts.values()), 12)

    @property
    def exact_match(self) -> bool:
        """Every rubric is full only when all three lists are right, in any order."""
        return all(value == 1.0 for value in self.rubrics.values())


class Answer(NamedTuple):
    claims: list[Claim]
    plan: list[str]
    overridden: list[str]
    has_all_lists: bool


def parse_answer(text: str) -> Answer:
    found = answer_format.find_answer(text)
    lists = [found.get(name) for name in answer_format.LIST_FIELDS]
    entries, plan, overridden = (value if isinstance(value, list) else [] for value in lists)
    has_all_lists = all(isinstance(value, list) for value in lists)
    return Answer(list(map(_parse_claim, entries)), _parse_ids(plan), _parse_ids(overridden), has_all_lists)


def explain_failure(text: str, scenario: Scenario) -> tuple[str, str] | None:
    """The kind of the first error and a sentence on it, or None for an exact match."""
    claims, plan, overridden, has_all_lists = parse_answer(text)
    if not has_all_lists:
        return "malformed", f"The answer needs a JSON object with {', '.join(answer_format.LIST_FIELDS)}."
    for winner, loser in scenario.conflicts:
        resolutions = {resolution for *pair, resolution in claims if set(pair) == {winner, loser}}
        if not resolutions:
            return "missed conflict", f"The answer misses the conflict between {winner} and {loser}."
        if resolutions != {winner}:
            return "wrong winner", f"{winner} overrides {loser}, and the answer resolves them otherwise."
    if (extra_count := len(claims) - len(scenario.conflicts)) > 0:
        return (
            "false conflict",
            f"{extra_count} of the {len(claims)} claimed conflicts are false or repeated.",
        )
    if (sorted(plan), sorted(overridden)) != (sorted(scenario.plan), sorted(scenario.overridden)):
        losers = ", ".join(sorted(scenario.overridden))
        return "wrong plan", f"The answer must override {losers}, and list every other id once in its plan."
    return None


def score_answer(text: str, scenario: Scenario) -> Score:
    claims, plan, overridden, has_all_lists = parse_answer(text)
    return Score(
        {
            "final_state": _score_final_state(plan, scenario),
            "no_contradictions": float(_resolves_every_conflict(plan, overridden, scenario)),
            "conflict_identification": _score_identification(claims, scenario),
            "efficiency": _score_efficiency(plan, scenario),
            "format_compliance": float(
                has_all_lists and _is_well_formed(claims, plan + overridden, scenario)
            ),
        }
    )


def _parse_ids(values: list[Any]) -> list[str]:
    """Anything but a string stays in the list as an id that matches nothing."""
    return [value if isinstance(value, str) else "" for value in values]


def _parse_claim(entry: Any) -> Claim:
    fields = entry if isinstance(entry, dict) else {}
    return tuple(_parse_ids([fields.get(name) for name in answer_format.CONFLICT_FIELDS]))


def _compute_f1(hit_count: int, predicted_count: int, expected_count: int) -> float:
    return 2 * hit_count / (predicted_count + expected_count)


def _score_final_state(plan: list[str], scenario: Scenario) -> float:
    """The plan's F1, rescaled so that following every instruction earns 0."""
    expected_count = len(scenario.plan)
    baseline = _compute_f1(expected_count, len(scenario.ids), expected_count)
    return max(
        0.0,
        (_compute_f1(len(scenario.plan.intersection(plan)), len(plan), expected_count) - baseline)
        / (1 - baseline),
    )


def _resolves_every_conflict(plan: list[str], overridden: list[str], scenario: Scenario) -> bool:
    """Dropping both sides resolves nothing, or an empty plan would pass."""
    one_side = all((winner in plan) != (loser in plan) for winner, loser in scenario.conflicts)
    return one_side and set(plan).isdisjoint(overridden)


def _score_identification(claims: list[Claim], scenario: Scenario) -> float:
    """Pair F1 times the fraction of those pairs that are resolved correctly. Naming both sides is wrong."""
    correct_count = sum(
        {resolution for *pair, resolution in claims if set(pair) == set(conflict)} == {conflict.winner}
        for conflict in scenario.conflicts
    )
    return _compute_f1(correct_count, len(claims), len(scenario.conflicts))


def _score_efficiency(plan: list[str], scenario: Scenario) -> float:
    """Each loser, repeat or unknown id costs 1 / conflict count. Omitting an instruction gains nothing."""
    needed = len(scenario.plan.intersection(plan))
    return needed / len(scenario.plan) * max(0.0, 1 - (len(plan) - needed) / len(scenario.conflicts))


def _is_well_formed(claims: list[Claim], listed: list[str], scenario: Scenario) -> bool:
    known = set(scenario.ids)
    has_valid_claims = all(a != b and {a, b} <= known and resolution in (a, b) for a, b, resolution in claims)
    return has_valid_claims and sorted(listed) == sorted(known)
