"""Draw a scenario's drift event: an edit to its rules or to a service, and the alert that announces it."""

from collections.abc import Sequence
from functools import lru_cache
from random import Random
from typing import NamedTuple

from marl_support.envs.protocol import Split
from marl_support.envs.support.domain_schema import DriftSpec, TemplateName
from marl_support.envs.support.keyed_random import draw
from marl_support.envs.support.policy import format_money
from marl_support.envs.support.rules import (
    AMOUNT,
    Condition,
    Rule,
    Rules,
    decide,
    list_conditions,
    set_window,
)
from marl_support.envs.support.scenario import Drift, Scenario

RELEVANT_EDIT_RATE = 0.75
"""The fraction of edits that target the ticket. The rest show that an alert does not always apply."""
_SPLIT_CYCLE: tuple[Split, ...] = ("train", "test", "validation", "train", "train", "train", "test", "train")


class Edit(NamedTuple):
    """A changed list of rules, with the template and the values of its alert."""

    rules: Rules
    template: TemplateName
    values: dict[str, object]
    withdrawn_remedy: str | None = None


def draw_drift(rng: Random, scenario: Scenario, events: Sequence[DriftSpec], chance: float) -> Drift | None:
    if rng.random() >= chance:
        return None
    events = [event for event in events if event.odds > 0]
    events = [event for event in events if _can_affect(event, scenario)] or (events if chance == 1 else [])
    if not events:
        return None
    (event,) = rng.choices(events, [event.odds for event in events])
    before_action = rng.choice(event.before_action)
    # A look-up comes first, so no valid decision is earlier than support's second action.
    return build_drift(rng, scenario, event, min(before_action, 2) if chance == 1 else before_action)


def _can_affect(event: DriftSpec, scenario: Scenario) -> bool:
    if event.lookup:
        return event.lookup in scenario.ticket.lookups
    return event.remedy is None or any(rule.remedy == event.remedy for rule in scenario.rules)


def build_drift(rng: Random, scenario: Scenario, event: DriftSpec, before_action: int) -> Drift | None:
    """Apply `event` to `scenario`. None means that the domain has too few remedies for an edit."""
    if event.effect == "edit_rules":
        if (edit := _draw_edit(rng, scenario)) is None:
            return None
    elif event.remedy and event.instead:
        edit = _substitute(scenario, event.remedy, event.instead, event.cap.get(scenario.currency))
    else:
        edit = Edit(scenario.rules, event.effect, {"lookup": event.lookup, "fallback": event.fallback})
    wordings = event.alerts or scenario.domain.spec.templates[edit.template]
    return Drift(
        kind=event.kind,
        before_action=before_action,
        alert=rng.choice(wordings.get(scenario.split)).format_map(edit.values),
        rules=edit.rules,
        fault=None if edit.rules is scenario.rules else event.fault or event.kind,
        withdrawn_remedy=edit.withdrawn_remedy,
        failed_lookup=event.lookup,
        fallback_lookup=event.fallback,
        renames_field=event.effect == "rename_field",
    )


@lru_cache(maxsize=4096)
def select_for_split[Value](subject: str, values: tuple[Value, ...], split: Split) -> tuple[Value, ...]:
    """The new values of `subject` that belong to `split`. Given three values, no two splits share one."""
    ordered = sorted((value for value in values if value != subject), key=lambda value: draw(subject, value))
    selected = tuple(v for index, v in enumerate(ordered) if _SPLIT_CYCLE[index % len(_SPLIT_CYCLE)] == split)
    return selected or tuple(ordered[:1])


def _draw_edit(rng: Random, scenario: Scenario) -> Edit | None:
    relevant = rng.random() < RELEVANT_EDIT_RATE
    # A directive overrides the finding, so only a substitution can change its outcome.
    substitution_rate = 0.5 if scenario.directed_remedy else 0.35
    edit = _draw_new_window(rng, scenario, relevant) if rng.random() < 0.5 else None
    if edit is None and rng.random() < substitution_rate:
        edit = _draw_substitution(rng, scenario, relevant)
    return edit or _draw_new_remedy(rng, scenario, relevant)


def _draw_new_remedy(rng: Random, scenario: Scenario, relevant: bool) -> Edit | None:
    issue, rules = scenario.issues[0], scenario.rules
    finding = issue.record.finding
    if not relevant:
        finding = rng.choice([other for other in issue.family.findings if other != finding] or [finding])
    current = decide(rules, issue.record._replace(finding=finding))
    options = select_for_split(finding, scenario.domain.vocabulary.remedies, scenario.split)
    if not (remedies := [remedy for remedy in options if remedy != current]):
        return None
    rule = Rule(rng.choice(remedies), (finding,))
    index = next(index for index, other in enumerate(rules) if not other.risks)
    values: dict[str, object] = {
        "finding": scenario.get_finding_text(finding),
        "remedy": rule.remedy,
        "rule": scenario.render_rule(rule),
    }
    return Edit((*rules[:index], rule, *rules[index:]), "new_remedy", values)


def _draw_substitution(rng: Random, scenario: Scenario, relevant: bool) -> Edit | None:
    domain, record = scenario.domain, scenario.issues[0].record
    due = scenario.directed_remedy or decide(scenario.rules, record)
    assert due is not None
    remedy, cap = due, None
    if domain.remedies[due].pays and rng.random() < 0.5:
        factor = rng.uniform(0.3, 0.9) if relevant else rng.uniform(1.1, 3)
        cap = max(1, int(float(f"{record.amount * factor:.2g}")))
    elif not relevant:
        remedy = rng.choice([rule.remedy for rule in scenario.rules if rule.remedy != due] or [due])
    if domain.remedies[remedy].by_manager:
        return None
    instead = rng.choice(select_for_split(remedy, domain.vocabulary.remedies, scenario.split))
    return _substitute(scenario, remedy, instead, cap)


def _substitute(scenario: Scenario, remedy: str, instead: str, cap: int | None) -> Edit:
    conditions = () if cap is None else (Condition(AMOUNT, "above", threshold=cap),)
    rule = Rule(instead, conditions=conditions, replaces=remedy)
    values: dict[str, object] = {"remedy": remedy, "instead": instead, "rule": scenario.render_rule(rule)}
    if cap is None:
        return Edit((rule, *scenario.rules), "withdraw_remedy", values, remedy)
    return Edit((rule, *scenario.rules), "cap_remedy", values | {"cap": format_money(cap, scenario.currency)})


def _draw_new_window(rng: Random, scenario: Scenario, relevant: bool) -> Edit | None:
    record = scenario.issues[0].record
    condition = next((c for c in list_conditions(scenario.rules, record.finding) if c.window), None)
    if condition is None or condition.window is None:
        return None
    longest = 2 * scenario.domain.spec.windows[condition.window] + 8
    options = [
        days
        for days in select_for_split(
            condition.window, tuple(range(1, longest, 1 + longest // 100)), scenario.split
        )
        if days != condition.threshold
        and (condition._replace(threshold=days).holds(record) != condition.holds(record)) == relevant
    ]
    if not options:
        return None
    days = rng.choice(options)
    rules = set_window(scenario.rules, condition.window, days)
    if any(decide(rules, issue.record) is None for issue in scenario.issues):
        return None
    return Edit(rules, "new_window", {"window": condition.window, "days": days})
