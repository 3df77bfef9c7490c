"""Rules, their one evaluator and their one renderer."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from marl_support.envs.support.policy import format_money

AMOUNT, AGE = "amount", "age_days"

type Fields = tuple[tuple[str, str | int], ...]


class RecordValues(NamedTuple):
    """What rules read from the record of one issue."""

    finding: str
    amount: float
    fields: Fields = ()


class Condition(NamedTuple):
    field: str
    operator: Literal["in", "above", "at_most"]
    values: tuple[str, ...] = ()
    threshold: float = 0
    window: str | None = None
    """The window that `threshold` comes from."""

    def holds(self, record: RecordValues) -> bool:
        value = record.amount if self.field == AMOUNT else dict(record.fields).get(self.field)
        if value is None or isinstance(value, str):
            return value in self.values
        return (value > self.threshold) == (self.operator == "above")


class Rule(NamedTuple):
    """`remedy` is due when every part matches. An empty part matches anything."""

    remedy: str
    findings: tuple[str, ...] = ()
    risks: tuple[str, ...] = ()
    conditions: tuple[Condition, ...] = ()
    replaces: str | None = None
    """Makes this a substitution: it applies once `replaces` would be due, even by a directive."""

    def covers(self, finding: str) -> bool:
        return not self.findings or finding in self.findings


type Rules = tuple[Rule, ...]


def find_rule(
    rules: Rules, record: RecordValues, risk: str | None = None, replaces: str | None = None
) -> Rule | None:
    """Return the first rule that matches, among the substitutions for `replaces` if that is given."""
    for rule in rules:
        _, findings, risks, conditions, replaced = rule
        if (
            replaced == replaces
            and (not findings or record.finding in findings)
            and (not risks or risk in risks)
            and (not conditions or all(condition.holds(record) for condition in conditions))
        ):
            return rule
    return None


def decide(
    rules: Rules, record: RecordValues, risk: str | None = None, directed: str | None = None
) -> str | None:
    """Return the remedy that is due. A `directed` remedy overrides all rules but the substitutions."""
    if directed is None:
        if (rule := find_rule(rules, record, risk)) is None:
            return None
        directed = rule.remedy
    substitution = find_rule(rules, record, risk, directed)
    return substitution.remedy if substitution else directed


def list_conditions(rules: Rules, finding: str) -> list[Condition]:
    """The conditions of every rule that can match `finding`."""
    return [
        condition
        for rule in rules
        if rule.conditions and rule.covers(finding)
        for condition in rule.conditions
    ]


def set_window(rules: Rules, window: str, days: int) -> Rules:
    def update(condition: Condition) -> Condition:
        return condition._replace(threshold=days) if condition.window == window else condition

    return tuple(rule._replace(conditions=tuple(map(update, rule.conditions))) for rule in rules)


def _render_condition(condition: Condition, currency: str) -> str:
    field, operator, values, threshold, window = condition
    if operator == "in":
        return f"{field} {' or '.join(values)}"
    bound = format_money(threshold, currency) if field == AMOUNT else f"{threshold:g}"
    return f"{field} {operator.replace('_', ' ')} {bound}{f' ({window} window)' if window else ''}"


def render_rule(
    rule: Rule,
    currency: str,
    get_finding_text: Callable[[str], str] = str,
    get_risk_text: Callable[[str], str] = str,
) -> str:
    """Word a rule as `conditions: remedy`. The two functions give the text of a finding and of a risk."""
    parts = [
        f"instead of {rule.replaces}" if rule.replaces else "",
        f"risk {' or '.join(map(get_risk_text, rule.risks))}" if rule.risks else "",
        " / ".join(map(get_finding_text, rule.findings)),
        *(_render_condition(condition, currency) for condition in rule.conditions),
    ]
    return f"{', '.join(filter(None, parts)) or 'otherwise'}: {rule.remedy}"


def select_rules(rules: Rules, findings: Iterable[str]) -> Rules:
    """The rules that can match one of `findings`, each without its other findings."""
    selected = set(findings)
    narrowed = (rule._replace(findings=tuple(f for f in rule.findings if f in selected)) for rule in rules)
    return tuple(new for old, new in zip(rules, narrowed, strict=True) if new.findings or not old.findings)
