"""Everything that is fixed when an episode starts."""

from typing import NamedTuple
from zlib import crc32

from marl_support.envs.protocol import Split
from marl_support.envs.support.customer import Persona
from marl_support.envs.support.domain import Domain, Family
from marl_support.envs.support.domain_schema import Wordings
from marl_support.envs.support.rules import RecordValues, Rule, Rules, decide, render_rule
from marl_support.envs.support.tasks import Task


class Ticket(NamedTuple):
    ticket_id: str
    category: str
    priority: str
    subject: str
    text: str
    lookups: tuple[str, ...]
    """The look-ups that hold the records of `category`, one for each issue."""


class Issue(NamedTuple):
    family: Family
    record: RecordValues
    unclear: bool = False
    """Whether the record needs the customer's answer to a question."""


class Directive(NamedTuple):
    source: str
    remedy: str | None
    """None grants whatever the records call for."""


class Drift(NamedTuple):
    """One change to the rules or to a service."""

    kind: str
    before_action: int
    alert: str
    rules: Rules
    """The scenario's rules from then on."""
    fault: str | None = None
    """The fault of a draft that ignores a change to the rules."""
    withdrawn_remedy: str | None = None
    failed_lookup: str | None = None
    fallback_lookup: str | None = None
    """It returns a copy of the records of `failed_lookup`."""
    renames_field: bool = False


class Scenario(NamedTuple):
    domain: Domain
    task: Task
    ticket: Ticket
    persona: Persona
    language: str
    issues: tuple[Issue, ...]
    """The most urgent first, which is the order to settle them in."""
    currency: str
    limit: int
    """The supervisor's limit, or support's when it works alone."""
    rules: Rules
    """The standing rules that can match the ticket's families."""
    prints_rules: bool
    split: Split
    wording_seed: int
    """Selects the wordings. 0 selects the first of each."""
    risk: str | None = None
    risk_note: str = ""
    directives: tuple[Directive, ...] = ()
    drift: Drift | None = None

    @property
    def over_limit(self) -> bool:
        return any(issue.record.amount > self.limit for issue in self.issues)

    @property
    def directed_remedy(self) -> str | None:
        return get_binding_remedy(self.domain, self.directives)

    def get_final_remedy(self, with_drift: bool = True) -> str | None:
        """The remedy that is due for the first issue, given everything that any role knows."""
        rules = self.drift.rules if self.drift and with_drift else self.rules
        return decide(rules, self.issues[0].record, self.risk, self.directed_remedy)

    def choose_wording(self, wordings: Wordings, key: str = "") -> str:
        """The same `wordings` and `key` give the same text throughout an episode."""
        options = wordings.get(self.split)
        return options[
            self.wording_seed
            and crc32(f"{key}{options[0]}".encode(), self.wording_seed) % 9973 % len(options)
        ]

    def get_finding_text(self, finding: str) -> str:
        return self.choose_wording(self.domain.spec.findings[finding])

    def get_risk_text(self, risk: str | None) -> str:
        spec = self.domain.spec
        return self.choose_wording(spec.risk_notes[risk] if risk else spec.harmless_notes)

    def with_risk(self, risk: str | None) -> Scenario:
        return self._replace(risk=risk, risk_note=self.get_risk_text(risk))

    def render_rule(self, rule: Rule) -> str:
        return render_rule(rule, self.currency, self.get_finding_text, self.get_risk_text)


def get_binding_remedy(domain: Domain, directives: tuple[Directive, ...]) -> str | None:
    """The remedy of the directive from the highest authority."""
    if not directives:
        return None
    return min(directives, key=lambda directive: domain.spec.authorities.index(directive.source)).remedy
