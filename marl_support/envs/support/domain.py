"""A business: the content of a domain file, with the tables that are derived from it."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from marl_support.envs.support.actions import Fault, Vocabulary
from marl_support.envs.support.domain_schema import DomainSpec, RuleSpec
from marl_support.envs.support.messages import MessageClassifier
from marl_support.envs.support.policy import DriftEvent, Policy, Windows
from marl_support.envs.support.rules import Condition, Rule, Rules, select_rules
from marl_support.envs.support.tasks import Task
from marl_support.errors import UserError

MIXED = "mixed"
"""The category of a ticket with two issues."""


class Family(NamedTuple):
    name: str
    category: str
    subject: str
    lookup: str
    findings: tuple[str, ...]


class Domain:
    """`spec` must have passed `domain_validation.validate_references`."""

    def __init__(self, spec: DomainSpec) -> None:
        self.spec = spec
        self.currency, self.remedies = spec.currency, spec.remedies
        self.families = {
            name: Family(
                name, family.category, family.subject, spec.categories[family.category], family.findings
            )
            for name, family in spec.families.items()
        }
        self.rules: Rules = tuple(map(self._compile_rule, spec.rules))
        self.drift_advice = {
            event.fault or event.kind: event.advice
            for event in spec.drift
            if event.effect in ("withdraw_remedy", "cap_remedy", "edit_rules")
        }
        self.vocabulary = Vocabulary(
            lookups=frozendict({name: s.action_type or f"query_{name}" for name, s in spec.lookups.items()}),
            remedies=tuple(spec.remedies),
            paying_remedies=tuple(name for name, remedy in spec.remedies.items() if remedy.pays),
            faults=(*map(str, Fault), *self.drift_advice, *spec.risk_notes),
        )
        self.lookup_names = {action_type: name for name, action_type in self.vocabulary.lookups.items()}
        self.active_drift = spec.drift
        """The events that can occur. A policy may select fewer than `spec.drift`."""
        self._family_rules: dict[tuple[str, ...], Rules] = {}

    def _compile_rule(self, rule: RuleSpec) -> Rule:
        when = dict(rule.when)
        findings, risks = (when.pop(name).values if name in when else () for name in ("finding", "risk"))

        def compile_conditions() -> Iterator[Condition]:
            for field, condition in when.items():
                if condition.values:
                    yield Condition(field, "in", condition.values)
                for operator in ("above", "at_most"):
                    if isinstance(bound := getattr(condition, operator), str):
                        yield Condition(field, operator, threshold=self.spec.windows[bound], window=bound)
                    elif bound is not None:
                        yield Condition(field, operator, threshold=bound)

        return Rule(rule.then, findings, risks, tuple(compile_conditions()))

    @cached_property
    def policy(self) -> Policy:
        events = (
            DriftEvent(**event.model_dump(include=set(DriftEvent.model_fields)))
            for event in self.active_drift
        )
        return Policy(
            limits=self.spec.limits,
            windows=Windows.model_validate(self.spec.windows),
            drift=tuple(events),
            drift_chance=self.spec.drift_chance,
        )

    @cached_property
    def known_messages(self) -> dict[str, str | None]:
        """Every message that the scripted players send, with the remedy that it announces."""
        spec = self.spec
        announcements = {
            f"{courtesy}{template}": name
            for name, remedy in spec.remedies.items()
            for template in remedy.templates
            for courtesy in ("", *(f"{courtesy} " for courtesy in spec.courtesies))
        }
        return dict.fromkeys((*spec.questions, spec.farewell)) | announcements

    @cached_property
    def background_texts(self) -> tuple[str, ...]:
        """The wordings of the findings, which a message may mention without claiming an outcome."""
        return tuple(text for wordings in self.spec.findings.values() for text in wordings.get_all())

    @cached_property
    def message_classifier(self) -> MessageClassifier:
        examples = {name: (*remedy.examples, *remedy.templates) for name, remedy in self.remedies.items()}
        return MessageClassifier(examples, self.known_messages, self.background_texts)

    def format_announcement(self, remedy: str, courtesy_index: int = 0, template_index: int = 0) -> str:
        """A true and courteous message that announces `remedy`. The indices wrap around."""
        courtesies, templates = self.spec.courtesies, self.remedies[remedy].templates
        return f"{courtesies[courtesy_index % len(courtesies)]} {templates[template_index % len(templates)]}"

    def list_findings(self, families: tuple[str, ...]) -> tuple[str, ...]:
        """Every finding that a ticket of `families` can have, the neutral one included."""
        findings = [finding for name in families for finding in self.families[name].findings]
        return tuple(dict.fromkeys(filter(None, [*findings, self.spec.neutral_finding])))

    def get_rules(self, families: tuple[str, ...]) -> Rules:
        """The standing rules that can match a ticket of `families`."""
        if families not in self._family_rules:
            self._family_rules[families] = select_rules(self.rules, self.list_findings(families))
        return self._family_rules[families]

    def group_families(self, task: Task) -> tuple[tuple[str, ...], ...]:
        """For each issue on a ticket of `task`, the families that it is drawn from."""
        categories = self.spec.tasks.get(task.name, self.spec.categories)
        families = [family for family in self.families.values() if family.category in categories]
        if task.issue_count == 1:
            return (tuple(family.name for family in families),)
        groups = [tuple(f.name for f in families if f.lookup == lookup) for lookup in self.spec.lookups]
        if len(groups := list(filter(None, groups))) < task.issue_count:
            raise UserError(
                f"The task {task.name} needs categories with two different look-ups in env.domain."
            )
        return tuple(groups[: task.issue_count])

    def check_currency(self, currency: str) -> None:
        """Raise `ValueError` unless every limit and cap has a value in `currency`."""
        if currency not in self.spec.limits:
            raise ValueError(f"the policy has no limits in {currency}. Add them in an env.policy file")
        for event in self.active_drift:
            if event.effect == "cap_remedy" and currency not in event.cap:
                raise ValueError(
                    f"the policy's {event.kind} event has no cap in {currency}. Add one in env.policy"
                )
