"""A scenario from a caller's own message and facts. Nothing is drawn: an omitted fact has a neutral value."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from marl_support.envs.support.customer import PERSONAS
from marl_support.envs.support.domain import Domain
from marl_support.envs.support.generator import get_limit, make_ticket
from marl_support.envs.support.rules import AGE, AMOUNT, RecordValues, list_conditions
from marl_support.envs.support.scenario import Directive, Issue, Scenario
from marl_support.envs.support.tasks import TASKS
from marl_support.envs.text_files import normalize_name
from marl_support.errors import UserError


def build_user_scenario(
    domain: Domain, hierarchy: bool, prints_rules: bool, text: str, family_name: str, facts: Mapping[str, Any]
) -> tuple[Scenario, dict[str, Any]]:
    """Return the scenario, and the value that was assumed for each fact that `facts` omits."""
    spec = domain.spec
    if not isinstance(text, str) or not text.strip():
        raise UserError(f"text must be the customer's message, not {text!r}.")
    family = domain.families[_match_name("family", family_name, domain.families)]
    field_specs = spec.lookups[family.lookup].fields
    neutral: dict[str, Any] = {
        "status": spec.neutral_finding,
        AMOUNT: 0,
        "currency": domain.currency,
        AGE: 0,
        **{name: field.range.min if field.range else field.values[0] for name, field in field_specs.items()},
        **({"risk_note": spec.harmless_notes.train[0], "directives": {}} if hierarchy else {}),
    }
    given = {name: value for name, value in facts.items() if value is not None}
    if unknown := [name for name in given if name not in neutral]:
        raise UserError(f"{unknown[0]!r} is not one of: {', '.join(neutral)}.")
    values = neutral | given
    if values["status"] is None:
        raise UserError(f"The domain has no neutral_finding, so give a status: {', '.join(family.findings)}.")
    findings = {w: f for f in domain.list_findings((family.name,)) for w in spec.findings[f].get_all()}
    finding = findings[
        _match_name("status", values["status"], findings, f"{family.name}'s: {', '.join(family.findings)}")
    ]
    currency = str(values["currency"]).upper()
    try:
        domain.check_currency(currency)
    except ValueError as error:
        raise UserError(f"currency={currency}: {error}.") from None
    fields: list[tuple[str, str | int]] = [
        (
            name,
            _read_count(name, values[name]) if field.range else _match_name(name, values[name], field.values),
        )
        for name, field in field_specs.items()
    ]
    rules, age_days = domain.get_rules((family.name,)), _read_count(AGE, values[AGE])
    if any(condition.field == AGE for condition in list_conditions(rules, finding)):
        fields.append((AGE, age_days))
    else:
        del neutral[AGE]
    tasks = [task for task in TASKS.values() if task.hierarchy == hierarchy and task.issue_count == 1]
    task = next((task for task in tasks if family.name in domain.group_families(task)[0]), tasks[-1])
    task = task._replace(max_steps=tasks[-1].max_steps)
    risks: dict[str, str | None] = dict.fromkeys(spec.harmless_notes.get_all())
    risks |= {note: risk for risk, notes in spec.risk_notes.items() for note in notes.get_all()}
    note = _match_name("risk_note", values["risk_note"], risks) if hierarchy else ""
    scenario = Scenario(
        domain=domain,
        task=task,
        ticket=make_ticket("TKT-0", task, [family], text),
        persona=PERSONAS[0],
        language="unknown",
        issues=(
            Issue(
                family, RecordValues(finding, round(_read_number(AMOUNT, values[AMOUNT]), 2), tuple(fields))
            ),
        ),
        currency=currency,
        limit=get_limit(domain, task, currency),
        rules=rules,
        prints_rules=prints_rules,
        split="train",
        wording_seed=0,
        risk=risks.get(note),
        risk_note=note,
        directives=_read_directives(domain, values.get("directives", {})),
    )
    if scenario.directives and not scenario.over_limit:
        raise UserError(f"directives apply only to an amount above the supervisor's limit, {scenario.limit}.")
    if scenario.get_final_remedy() is None:
        raise UserError(f"No rule of the domain decides the status {finding!r} with {dict(fields)}.")
    return scenario, {name: value for name, value in neutral.items() if name not in given} | {"drift": None}


def _match_name(fact: str, value: object, choices: Collection[str], listing: str | None = None) -> str:
    for choice in choices:
        if normalize_name(choice) == normalize_name(value):
            return choice
    raise UserError(f"{fact} {value!r} is not one of {listing or ', '.join(choices)}.")


def _read_number(fact: str, value: Any) -> float:
    try:
        number = float(value)
    except TypeError, ValueError:
        number = math.nan
    if isinstance(value, bool) or not 0 <= number < 1e9:
        raise UserError(f"{fact} must be a number from 0 to 999999999, not {value!r}.")
    return number


def _read_count(fact: str, value: Any) -> int:
    if not (number := _read_number(fact, value)).is_integer():
        raise UserError(f"{fact} must be a whole number, not {value!r}.")
    return int(number)


def _read_directives(domain: Domain, directives: object) -> tuple[Directive, ...]:
    if not isinstance(directives, Mapping):
        raise UserError(f"directives must map each authority to a remedy or to grant, not {directives!r}.")
    outcomes: Sequence[str] = ("grant", *domain.remedies)
    pairs = (
        (_match_name("authority", source, domain.spec.authorities), _match_name("remedy", remedy, outcomes))
        for source, remedy in directives.items()
    )
    return tuple(Directive(source, None if remedy == "grant" else remedy) for source, remedy in pairs)
