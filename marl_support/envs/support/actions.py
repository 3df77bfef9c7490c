"""What a role can do, and the two ways to write it: one compact line, or JSON."""

import re
from enum import StrEnum
from functools import lru_cache
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator, model_validator

lazy from marl_support.envs.support.domain_file import load_domain

SUPPORT, SUPERVISOR, MANAGER = ROLES = ("support", "supervisor", "manager")


class Fault(StrEnum):
    """Why a draft is wrong, in any domain. A domain adds a fault for each risk note and rule change."""

    UNCHECKED = "unchecked"
    NO_REMEDY = "no_remedy"
    WRONG_REMEDY = "wrong_remedy"
    FALSE_MESSAGE = "false_message"
    NO_MESSAGE = "no_message"
    TONE = "tone"


class Vocabulary(NamedTuple):
    """The names that a domain adds to the actions."""

    lookups: frozendict[str, str]
    """Each look-up's `action_type`, by its name."""
    remedies: tuple[str, ...]
    paying_remedies: tuple[str, ...]
    faults: tuple[str, ...]


class ActionType(StrEnum):
    """The action types of every domain. A domain adds one for each look-up."""

    RESPOND = "respond"
    ASK = "request_info"
    ESCALATE = "escalate"
    CLOSE = "close"
    APPROVE = "supervisor_approve"
    REJECT = "supervisor_reject"
    FEEDBACK = "supervisor_feedback"
    REFER = "supervisor_escalate"
    OVERRIDE = "manager_override"
    RESOLVE = "manager_resolve"
    SEND_BACK = "manager_send_back"
    PASS = "pass"


VERBS: dict[str, dict[str, ActionType]] = {
    SUPPORT: {
        "ask": ActionType.ASK,
        "reply": ActionType.RESPOND,
        "close": ActionType.CLOSE,
        "escalate": ActionType.ESCALATE,
    },
    SUPERVISOR: {
        "approve": ActionType.APPROVE,
        "reject": ActionType.REJECT,
        "feedback": ActionType.FEEDBACK,
        "escalate": ActionType.REFER,
    },
    MANAGER: {"resolve": ActionType.RESOLVE, "override": ActionType.OVERRIDE, "return": ActionType.SEND_BACK},
}
OWNER: dict[str, str] = {kind: role for role, verbs in VERBS.items() for kind in verbs.values()}
"""The role that an action type belongs to. Any role may pass."""
LOOKUP_PREFIX = "query_"
_VERB_BY_TYPE: dict[str, str] = {kind: word for verbs in VERBS.values() for word, kind in verbs.items()} | {
    ActionType.PASS: "pass"
}
RESERVED_WORDS = (*_VERB_BY_TYPE.values(), "grant")
_DECISIONS = {
    "approve": ActionType.APPROVE,
    "reject": ActionType.REJECT,
    "feedback": ActionType.FEEDBACK,
    "escalate_to_manager": ActionType.REFER,
    "override": ActionType.OVERRIDE,
    "approve_escalation": ActionType.RESOLVE,
    "resolve_directly": ActionType.RESOLVE,
    "send_back": ActionType.SEND_BACK,
}
_LINE = re.compile(r"([a-z][a-z0-9_]*)(?: +([a-z][a-z0-9_]*))?(?: +([0-9]{1,9}(?:\.[0-9]{1,2})?))?")


class Action(BaseModel):
    """One role's action. Only `remedy` and `amount` change the records; the default amount is the full sum.

    `parse` checks the remedy, the fault and a look-up's `action_type` against the domain.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    action_type: ActionType | Annotated[str, StringConstraints(pattern=f"^{LOOKUP_PREFIX}")]
    role: Literal["support", "supervisor", "manager"] | None = None
    message: str | None = None
    reason: str | None = None
    order_id: str | None = None
    email: str | None = None
    remedy: str | None = None
    amount: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    internal_note: str | None = None
    feedback_to_agent: str | None = None
    fault: str | None = None
    supervisor_decision: Literal["approve", "reject", "feedback", "escalate_to_manager"] | None = None
    manager_decision: Literal["override", "approve_escalation", "resolve_directly", "send_back"] | None = None

    @field_validator("role", mode="before")
    @classmethod
    def _accept_alias(cls, role: object) -> object:
        return SUPPORT if role == "support_agent" else role

    @model_validator(mode="after")
    def _check_agreement(self) -> Self:
        kind = self.action_type
        if self.role and get_owner(self) != self.role:
            raise ValueError(f"{kind} is an action of {get_owner(self)}, not of {self.role}")
        for decision in (self.supervisor_decision, self.manager_decision):
            if decision and _DECISIONS[decision] != kind:
                raise ValueError(f"the decision {decision} goes with {_DECISIONS[decision]}, not {kind}")
        if self.remedy and (kind in (ActionType.ASK, ActionType.PASS) or kind.startswith(LOOKUP_PREFIX)):
            raise ValueError(f"{kind} cannot carry a remedy")
        if self.remedy and self.manager_decision == "approve_escalation":
            raise ValueError("approve_escalation takes the draft's remedy; use resolve_directly to name one")
        return self

    @property
    def words(self) -> str:
        """The free text, on one line so that it cannot pose as another line of a prompt."""
        return " ".join((self.feedback_to_agent or self.message or self.reason or "").split())

    @property
    def is_lookup(self) -> bool:
        return not isinstance(self.action_type, ActionType)

    @property
    def is_decision(self) -> bool:
        """Whether an action of support's gives a remedy, closes the ticket or escalates it."""
        return self.remedy is not None or self.action_type in (ActionType.CLOSE, ActionType.ESCALATE)

    def format_head(self, vocabulary: Vocabulary) -> str:
        """The line form without its free text."""
        if self.is_lookup:
            return next(name for name, kind in vocabulary.lookups.items() if kind == self.action_type)
        grants = self.action_type is ActionType.RESOLVE and self.remedy is None
        head = "grant" if grants else _VERB_BY_TYPE[self.action_type]
        if argument := self.remedy or self.fault:
            head += f" {argument}"
        if self.remedy and self.amount is not None:
            head += f" {self.amount:.{0 if self.amount % 1 == 0 else 2}f}"
        return head

    def format_line(self, vocabulary: Vocabulary) -> str:
        head, words = self.format_head(vocabulary), self.words
        return f"{head}: {words}" if words else head


def get_owner(action: Action) -> str | None:
    """The role that `action` belongs to. Any role may pass, so that gives the action's own `role`."""
    return (
        SUPPORT
        if action.action_type.startswith(LOOKUP_PREFIX)
        else OWNER.get(action.action_type, action.role)
    )


@lru_cache(maxsize=8192)
def parse(text: str, role: str, vocabulary: Vocabulary | None = None) -> Action | None:
    """Read `text` in either form. None means malformed, or an action of another role.

    `vocabulary` defaults to that of the default domain.
    """
    text, vocabulary = text.strip(), vocabulary or load_domain().vocabulary
    try:
        action = (
            Action.model_validate_json(text) if text.startswith("{") else _parse_line(text, role, vocabulary)
        )
    except ValueError:
        return None
    is_known = (
        action.remedy in (None, *vocabulary.remedies)
        and action.fault in (None, *vocabulary.faults)
        and (not action.is_lookup or action.action_type in vocabulary.lookups.values())
    )
    return action if is_known and get_owner(action) in (role, None) else None


def _parse_line(text: str, role: str, vocabulary: Vocabulary) -> Action:
    head, _, message = text.partition("\n")[0].partition(":")
    match = _LINE.fullmatch(head.strip().rstrip(".").lower())
    if not match:
        raise ValueError(text)
    verb, argument, amount = match.groups()
    fields: dict[str, object] = {"message": message.strip() or None, "amount": amount}
    if verb == "grant":
        fields |= {"action_type": ActionType.RESOLVE, "manager_decision": "approve_escalation"}
    else:
        fields["action_type"] = (
            ActionType.PASS if verb == "pass" else VERBS[role].get(verb) or vocabulary.lookups.get(verb)
        )
    if argument:
        fields["fault" if role != SUPPORT and argument in vocabulary.faults else "remedy"] = argument
    return Action.model_validate(fields)
