"""An episode so far. Every change returns a new state, so branches share what they have in common."""

from typing import Any, Literal, NamedTuple

from msgspec import Struct, structs

from marl_support.envs.protocol import Line
from marl_support.envs.support.actions import MANAGER, ROLES, SUPPORT, Action
from marl_support.envs.support.case import Case
from marl_support.envs.support.customer import Reply
from marl_support.envs.support.policy import format_money
from marl_support.envs.support.rules import AGE, Fields, RecordValues
from marl_support.envs.support.scenario import Drift, Scenario

UNCLEAR = "unclear, ask the customer"

type Penalty = Literal[
    "repetition",
    "policy_violation",
    "unnecessary_escalation",
    "unnecessary_manager_call",
    "ignored_feedback",
    "keyword_stuffing",
    "contradiction",
    "malformed",
]
type Skill = Literal[
    "lookup", "draft", "compliance", "truth", "tone", "review", "referral", "feedback", "ruling"
]
type Count = Literal[
    "false_messages", "catches", "false_alarms", "misses", "passed", "escalations", "wrong_proposals"
]


class Event(NamedTuple):
    line: Line
    visible_to: tuple[str, ...]


class Message(NamedTuple):
    """One turn of the conversation. `role` is customer, agent, or system for the outcome notice."""

    role: str
    content: str


class Record(NamedTuple):
    """What a look-up showed about one issue."""

    lookup: str
    status: str
    state: str | None
    """The field that replaces `status` after the renaming."""
    amount: float
    currency: str
    fields: Fields
    urgent: bool
    status_finding: str | None
    """The finding that `status` is a wording of. None if it is unclear."""
    state_finding: str | None

    @property
    def is_unclear(self) -> bool:
        return (self.state or self.status) == UNCLEAR

    def get_values(self, read_state: bool) -> RecordValues | None:
        finding = self.state_finding if read_state and self.state else self.status_finding
        return None if finding is None or self.is_unclear else RecordValues(finding, self.amount, self.fields)

    def format_line(self) -> str:
        parts = [
            f"{self.lookup.capitalize()}: status {self.status}",
            f"state {self.state}" if self.state else "",
            *(f"age {value} days" if name == AGE else f"{name} {value}" for name, value in self.fields),
            format_money(self.amount, self.currency),
            "urgent" if self.urgent else "",
        ]
        return "; ".join(filter(None, parts))


class Settlement(NamedTuple):
    """A change to the records. A `remedy` of None is a hand-over by support working alone."""

    remedy: str | None
    amount: float


class Failure(NamedTuple):
    """A reason why the episode cannot succeed. These become `Step.cause_kind` and `Step.cause`."""

    kind: str
    cause: str


class DraftEntry(NamedTuple):
    action: Action
    log_length: int
    """The length of the log once the draft was written."""
    state: State
    """The state that it was written in."""


class State(Struct, frozen=True):
    """A `Struct`, because a step makes about ten copies and `structs.replace` is implemented in C."""

    scenario: Scenario
    sequential: bool
    frustration: float
    log: tuple[Event, ...] = ()
    turn_start: int = 0
    """The index of this turn's first event in `log`."""
    steps: int = 0
    action_counts: tuple[int, ...] = (0, 0, 0)
    """The number of each role's actions, passes excluded."""
    closed: bool = False

    drift: Drift | None = None
    """The scenario's drift, once it has fired."""
    lookups: tuple[str, ...] = ()
    """The look-ups tried, failed ones included."""
    records: tuple[Record, ...] = ()
    asked: bool = False
    settlements: tuple[Settlement, ...] = ()
    unannounced: tuple[str, ...] = ()
    """The remedies that were given and that the customer has not been told of."""
    conversation: tuple[Message, ...] = ()
    reply: Reply | None = None
    """The customer's reply in the latest step."""

    active_role: str = SUPPORT
    """The role that decides next."""
    draft: Action | None = None
    drafts: tuple[DraftEntry, ...] = ()
    escalation_chain: tuple[str, ...] = ()
    reported_fault: str | None = None
    """The true fault that support was last told of."""
    reported_risk: str | None = None
    directed_remedy: str | None = None
    """The remedy that the manager has told support to give. It lifts the supervisor's limit."""

    failures: tuple[Failure, ...] = ()
    penalties: tuple[tuple[str, Penalty], ...] = ()
    charged_count: int = 0
    """How many of `penalties` belong to earlier steps."""
    grades: tuple[tuple[Skill, float], ...] = ()
    counts: tuple[Count, ...] = ()

    @property
    def done(self) -> bool:
        return self.closed or self.steps >= self.scenario.task.max_steps

    @property
    def success(self) -> bool:
        """Every issue is settled, the customer has been told, and nothing has failed."""
        return len(self.settlements) == len(self.scenario.issues) and not (self.failures or self.unannounced)

    @property
    def violations(self) -> int:
        return sum(name == "policy_violation" for _, name in self.penalties)

    def get_case(self, role: str) -> Case:
        """The next open issue as `role` can know it. The manager knows the whole truth."""
        scenario, settled_count = self.scenario, len(self.settlements)
        issue = scenario.issues[min(settled_count, len(scenario.issues) - 1)]
        checked = any(r.lookup == issue.family.lookup and not r.is_unclear for r in self.records)
        return Case(
            scenario.domain,
            scenario.task.hierarchy,
            issue.record if checked else None,
            issue.record.amount,
            scenario.rules,
            self.drift,
            self.reported_risk if role == SUPPORT else scenario.risk,
            self.reported_risk,
            scenario.directed_remedy if role == MANAGER else self.directed_remedy,
            self.settlements[-1].remedy if settled_count >= len(scenario.issues) else None,
            self.unannounced,
            tuple([settlement.remedy for settlement in self.settlements]),
            tuple([issue.record.amount for issue in scenario.issues]),
            scenario.limit,
            scenario.currency,
        )

    def _replace(self, **changes: Any) -> State:
        return structs.replace(self, **changes)

    def add_line(self, kind: str, text: str, visible_to: tuple[str, ...] = ROLES) -> State:
        return structs.replace(self, log=(*self.log, Event(Line(kind, text), visible_to)))

    def add_penalty(self, role: str, name: Penalty) -> State:
        return structs.replace(self, penalties=(*self.penalties, (role, name)))

    def add_grades(self, *grades: tuple[Skill, float]) -> State:
        return structs.replace(self, grades=self.grades + grades)

    def add_count(self, name: Count) -> State:
        return structs.replace(self, counts=(*self.counts, name))

    def add_failure(self, failure: Failure) -> State:
        return structs.replace(self, failures=(*self.failures, failure))

    def with_reply_text(self, text: str) -> State:
        """The same state with `text` as the customer's latest reply."""
        if self.reply is None:
            return self
        text = " ".join(text.split())
        index = max(index for index, event in enumerate(self.log) if event.line.kind == "customer")
        event = Event(Line("customer", f"Customer: {text}"), ROLES)
        return structs.replace(
            self,
            log=(*self.log[:index], event, *self.log[index + 1 :]),
            conversation=(*self.conversation[:-1], Message("customer", text)),
            reply=self.reply._replace(text=text),
        )
