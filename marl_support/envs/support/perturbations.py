"""Copies of a scenario that differ in one channel, for tests of what a team's decisions depend on."""

from collections.abc import Iterator
from random import Random

from marl_support.envs.support.drift import build_drift
from marl_support.envs.support.generator import draw_amount
from marl_support.envs.support.rules import decide
from marl_support.envs.support.scenario import Scenario

MAX_ALERT_ATTEMPTS = 8


def iterate_perturbed_scenarios(scenario: Scenario, rng: Random) -> Iterator[tuple[str, Scenario]]:
    """Yield each applicable channel's name with its copy of `scenario`."""
    if scenario.task.hierarchy and not scenario.over_limit and not scenario.issues[0].unclear:
        yield from _perturb_risk(scenario, rng)
    if scenario.directives:
        yield from _perturb_directive(scenario, rng)
    yield from _perturb_alert(scenario, rng)
    if len(scenario.issues) == 1 and not (scenario.risk or scenario.issues[0].unclear) and scenario.limit:
        yield from _perturb_amount(scenario, rng)
    yield "wording", _perturb_wording(scenario, rng)


def _changes_remedy(original: Scenario, copy: Scenario) -> bool:
    return copy.get_final_remedy() != original.get_final_remedy()


def _perturb_risk(scenario: Scenario, rng: Random) -> Iterator[tuple[str, Scenario]]:
    """`risk_note` adds or removes the risk. `feedback` swaps it, which changes only the feedback's text."""
    copies = [scenario.with_risk(risk) for risk in scenario.domain.spec.risk_notes]
    copies = [copy for copy in copies if _changes_remedy(scenario, copy)]
    if scenario.risk:
        yield "risk_note", scenario.with_risk(None)
    if copies:
        yield "feedback" if scenario.risk else "risk_note", rng.choice(copies)


def _perturb_directive(scenario: Scenario, rng: Random) -> Iterator[tuple[str, Scenario]]:
    """Swap the outcomes of the binding directive and of another, which keeps the set of words."""
    directives = list(scenario.directives)
    binding = next(index for index, d in enumerate(directives) if d.remedy == scenario.directed_remedy)
    if others := [index for index in range(len(directives)) if index != binding]:
        other = rng.choice(others)
        for index, source in ((binding, other), (other, binding)):
            directives[index] = directives[index]._replace(remedy=scenario.directives[source].remedy)
        yield "directive", scenario._replace(directives=tuple(directives))


def _perturb_alert(scenario: Scenario, rng: Random) -> Iterator[tuple[str, Scenario]]:
    """Remove an alert that changes the remedy, or else put one in that does."""
    if _changes_remedy(scenario, without_drift := scenario._replace(drift=None)):
        yield "alert", without_drift
        return
    events = [event for event in scenario.domain.active_drift if event.remedy or event.effect == "edit_rules"]
    for event in rng.choices(events, k=MAX_ALERT_ATTEMPTS) if events else ():
        copy = scenario._replace(drift=build_drift(rng, scenario, event, 1))
        if _changes_remedy(scenario, copy):
            yield "alert", copy
            return


def _perturb_amount(scenario: Scenario, rng: Random) -> Iterator[tuple[str, Scenario]]:
    """Move the sum across the limit. Directives bind only above it, so the binding one must say grant."""
    issue, limit = scenario.issues[0], scenario.limit
    low, high = (limit / 2, limit) if scenario.over_limit else (limit + 0.01, 2 * limit)
    record = issue.record._replace(amount=draw_amount(rng, low, high, [limit]))
    copy = scenario._replace(issues=(issue._replace(record=record),))
    if not scenario.directed_remedy and decide(copy.drift.rules if copy.drift else copy.rules, record):
        yield "amount", copy


def _perturb_wording(scenario: Scenario, rng: Random) -> Scenario:
    """Replace the customer's message with others of the same families. No decision should change."""
    families = scenario.domain.spec.families
    texts = []
    for issue in scenario.issues:
        options = families[issue.family.name].openings.get(scenario.split)
        texts.append(rng.choice([text for text in options if text not in scenario.ticket.text] or options))
    return scenario._replace(ticket=scenario.ticket._replace(text=" ".join(texts)))
