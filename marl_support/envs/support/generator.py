"""Draw a scenario. Its records are independent of its message, so the message never gives the answer."""

import itertools
import math
from collections.abc import Sequence
from random import Random

from marl_support.envs.protocol import Split
from marl_support.envs.support.customer import PERSONAS
from marl_support.envs.support.domain import MIXED, Domain, Family
from marl_support.envs.support.openings import Opening
from marl_support.envs.support.rules import (
    AGE,
    AMOUNT,
    Condition,
    RecordValues,
    Rules,
    decide,
    list_conditions,
)
from marl_support.envs.support.scenario import Directive, Issue, Scenario, Ticket
from marl_support.envs.support.tasks import Task
from marl_support.errors import UserError

NEAR_THRESHOLD_RATE = 0.25
NEAR_THRESHOLD_SPREAD = 0.1
"""The largest distance of such an amount from its threshold, as a fraction of the threshold."""
FRACTIONAL_AMOUNT_RATE = 0.3
NEUTRAL_FINDING_RATE = 0.03
NO_DIRECTIVE_RATE = 0.05
GRANT_RATE, MANAGER_REMEDY_RATE = 0.28, 0.12
"""How often a directive says grant, and how often it names a remedy that the manager can impose."""


def generate_scenario(
    rng: Random, domain: Domain, task: Task, split: Split, openings: Sequence[Opening], randomize_rules: bool
) -> Scenario:
    """Return a scenario without drift, with one issue for each of `openings`."""
    families = [domain.families[opening.family] for opening in openings]
    if len({family.lookup for family in families}) < len(families):
        raise UserError(f"The task {task.name} needs tickets of two look-ups in the {split} split. Add some.")
    currency = openings[0].facts.currency or domain.currency
    try:
        domain.check_currency(currency)
    except ValueError as error:
        raise UserError(f"Cannot open a ticket: {error}.") from None
    limit = get_limit(domain, task, currency)
    rules = domain.get_rules(tuple(family.name for family in families))
    if randomize_rules:
        rules = _randomize_rules(rng, domain, rules)
    # One draw decides whether the ticket is large, unclear or risky, so that it is at most one of them.
    position = rng.random() - task.large_rate
    records = [_draw_record(rng, domain, rules, opening, limit, position < 0) for opening in openings]
    within_limit = all(record.amount <= limit for record in records)
    unclear = within_limit and 0 <= position < task.unclear_rate
    risky = within_limit and 0 <= position - task.unclear_rate < task.risk_rate
    issues = [Issue(family, record, unclear) for family, record in zip(families, records, strict=True)]
    texts = [opening.text for opening in openings]
    rng.shuffle(issues)
    rng.shuffle(texts)
    persona = rng.choice(PERSONAS)
    text = " ".join([*texts, rng.choice(persona.sign_offs[split])])
    ticket = make_ticket(f"TKT-{rng.getrandbits(48):012X}", task, families, text)
    risks = tuple(domain.spec.risk_notes)
    scenario = Scenario(
        domain=domain,
        task=task,
        ticket=ticket,
        persona=persona,
        language=openings[0].language,
        issues=tuple(issues),
        currency=currency,
        limit=limit,
        rules=rules,
        prints_rules=randomize_rules,
        split=split,
        wording_seed=1 + rng.getrandbits(30),
    ).with_risk(rng.choice(risks) if risky and risks else None)
    if task.hierarchy and not within_limit and rng.random() >= NO_DIRECTIVE_RATE:
        return scenario._replace(directives=_draw_directives(rng, scenario))
    return scenario


def get_limit(domain: Domain, task: Task, currency: str) -> int:
    limits = domain.spec.limits[currency]
    return limits.supervisor if task.hierarchy else limits.support


def make_ticket(ticket_id: str, task: Task, families: Sequence[Family], text: str) -> Ticket:
    return Ticket(
        ticket_id=ticket_id,
        category=families[0].category if len(families) == 1 else MIXED,
        priority=task.priority,
        subject="; ".join(family.subject for family in families),
        text=" ".join(text.split()),
        lookups=tuple(family.lookup for family in families),
    )


def _randomize_rules(rng: Random, domain: Domain, rules: Rules) -> Rules:
    """Give each finding's and each risk's rules new remedies, and scale the thresholds of ages and sums.

    One factor scales all thresholds of a field, which keeps their order, so every case stays decided.
    """
    factors = {field: 2 ** rng.uniform(-1, 1) for field in (AGE, AMOUNT)}

    def scale(condition: Condition) -> Condition:
        if condition.field not in factors:
            return condition
        return condition._replace(threshold=round(condition.threshold * factors[condition.field]))

    return tuple(
        rule._replace(remedy=rng.choice(domain.vocabulary.remedies), findings=findings, conditions=conditions)
        for rule in rules
        for conditions in [tuple(map(scale, rule.conditions))]
        for findings in (itertools.batched(rule.findings, 1, strict=True) if rule.findings else [()])
    )


def _draw_record(
    rng: Random, domain: Domain, rules: Rules, opening: Opening, limit: int, large: bool
) -> RecordValues:
    spec, family, facts = domain.spec, domain.families[opening.family], opening.facts
    finding = rng.choice(family.findings)
    if rng.random() < NEUTRAL_FINDING_RATE:
        finding = spec.neutral_finding or finding
    finding = facts.status or finding
    thresholds: dict[str, list[float]] = {}
    for condition in list_conditions(rules, finding):
        thresholds.setdefault(condition.field, []).append(condition.threshold)
    fields: list[tuple[str, str | int]] = []
    for name, field in spec.lookups[family.lookup].fields.items():
        if field.range:
            fields.append(
                (name, _draw_count(rng, field.range.min, field.range.max, thresholds.get(name, ())))
            )
        else:
            fields.append((name, rng.choice(field.values)))
    if AGE in thresholds:
        age = _draw_count(rng, 0, 2 * int(max(thresholds[AGE])) + 3, thresholds[AGE])
        fields.append((AGE, age if facts.age_days is None else facts.age_days))
    limits = spec.limits[spec.currency]
    caps = (event.cap[spec.currency] for event in domain.active_drift if event.cap)
    if large or not limit:
        low, high = limit + 0.01, max(spec.amounts.max, 2 * limit)
    else:
        low, high = min(max(1, spec.amounts.min), limit / 2), min(limit, spec.amounts.max)
    amount = draw_amount(
        rng, low, high, (limits.support, limits.supervisor, *caps, *thresholds.get(AMOUNT, ()))
    )
    return RecordValues(finding, amount if facts.amount is None else facts.amount, tuple(fields))


def _draw_count(rng: Random, low: int, high: int, thresholds: Sequence[float]) -> int:
    """A whole number in low..high. Half of the draws are within two of either side of a threshold."""
    if thresholds and rng.random() < 0.5:
        return min(high, max(low, int(rng.choice(thresholds)) + rng.randint(-1, 2)))
    return rng.randint(low, high)


def draw_amount(rng: Random, low: float, high: float, thresholds: Sequence[float]) -> float:
    """A sum in low..high: log-uniform, or close to one of `thresholds`."""
    near = [threshold for threshold in thresholds if low - 1 < threshold <= high]
    if rng.random() < NEAR_THRESHOLD_RATE and near:
        threshold = rng.choice(near)
        offset = threshold * NEAR_THRESHOLD_SPREAD * rng.uniform(-1, 1) * rng.random()
        amount = threshold + offset if low <= threshold + offset <= high else threshold - offset
    else:
        amount = math.exp(rng.uniform(math.log(low), math.log(high)))
    amount = round(amount, 2 if rng.random() < FRACTIONAL_AMOUNT_RATE else 0)
    return round(float(min(high, max(low, amount))), 2)


def _draw_directives(rng: Random, scenario: Scenario) -> tuple[Directive, ...]:
    """Two or three directives from different authorities, each with a different outcome."""
    domain, record = scenario.domain, scenario.issues[0].record
    by_records = decide(scenario.rules, record)
    others = [name for name in domain.remedies if name != by_records]
    by_manager = [name for name in others if domain.remedies[name].by_manager]
    by_support = [name for name in others if name not in by_manager]
    plausible = {rule.remedy for rule in scenario.rules}
    by_support = [name for name in by_support if name in plausible] or by_support
    weights: dict[str | None, float] = {None: GRANT_RATE}
    for names, rate in (
        (by_manager, MANAGER_REMEDY_RATE),
        (by_support, 1 - GRANT_RATE - MANAGER_REMEDY_RATE),
    ):
        weights |= {name: rate / len(names) for name in names}
    authorities = domain.spec.authorities
    count = min(rng.choice((2, 2, 3)), len(authorities), len(weights))
    directives = []
    for level in sorted(rng.sample(range(len(authorities)), count)):
        (remedy,) = rng.choices(list(weights), list(weights.values()))
        del weights[remedy]
        directives.append(Directive(authorities[level], remedy))
    rng.shuffle(directives)
    return tuple(directives)
