"""Fills in the remedy of an action that only states it in its message."""

from contextlib import suppress
from typing import Any

import msgspec

from marl_support.envs.support.actions import Action, ActionType, parse
from marl_support.envs.support.domain import Domain
from marl_support.envs.support.observations import View
from marl_support.envs.support.players import get_known_case
from marl_support.errors import UserError

_COMPLETED_TYPES = (ActionType.RESPOND, ActionType.CLOSE, ActionType.OVERRIDE, ActionType.RESOLVE)
_NEEDS_REMEDY = (ActionType.CLOSE, ActionType.OVERRIDE)


def _has_open_issue(view: View) -> bool:
    return len(view.given_remedies) < len(view.ticket.lookups)


def _list_new_remedies(domain: Domain, view: View, action: Action) -> list[str]:
    classifier = domain.message_classifier
    stated = list(classifier.list_stated_remedies(action.words, view.given_remedies))
    if stated and action.action_type is ActionType.RESPOND and get_known_case(domain, view).record is None:
        # Before the records have been read, "one moment, please" decides nothing.
        return [name for name in stated if not classifier.is_delay(name)]
    return stated


def _format_advice(domain: Domain) -> str:
    return f"State one outcome, or set remedy to one of: {', '.join(domain.remedies)}."


def _drop_unusable_remedy(domain: Domain, role: str, text: str) -> str:
    """A strict JSON Schema cannot forbid a remedy beside a look-up or a question, so it is ignored there."""
    with suppress(msgspec.DecodeError):
        fields = msgspec.json.decode(text, type=dict[str, Any])
        if fields.pop("remedy", None) in tuple(domain.remedies):
            without_remedy = msgspec.json.encode(fields).decode()
            if parse(without_remedy, role, domain.vocabulary):
                return without_remedy
    return text


def complete_action(domain: Domain, view: View, text: str) -> str:
    """Return `text` with the one remedy that its message states, if it has none and an issue is open.

    Raises `UserError` if the message states several, or if it states none and the action needs one.
    """
    action = parse(text, view.role, domain.vocabulary)
    if action is None:
        return _drop_unusable_remedy(domain, view.role, text)
    if action.remedy or not action.words or not _has_open_issue(view):
        return text
    if action.action_type not in _COMPLETED_TYPES or action.manager_decision == "approve_escalation":
        return text
    stated = _list_new_remedies(domain, view, action)
    if len(stated) == 1:
        return action.model_copy(update={"remedy": stated[0]}).model_dump_json(exclude_none=True)
    if stated or action.action_type in _NEEDS_REMEDY:
        problem = f"more than one remedy ({', '.join(stated)})" if stated else "no remedy"
        raise UserError(f"Nothing was done, because the message states {problem}. {_format_advice(domain)}")
    return text


def explain_missing_remedy(domain: Domain, view: View) -> str | None:
    """Why the latest message changed no record, if support has written one that gave no remedy."""
    latest = view.draft.words if view.draft and not view.draft.is_decision else None
    senders = [message.role for message in view.conversation_history if message.role != "customer"]
    if _has_open_issue(view) and (latest or (not view.draft and senders[-1:] == ["agent"])):
        return f"No remedy was given, because the last message states none. {_format_advice(domain)}"
    return None
