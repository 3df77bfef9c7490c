"""The scripted teams. They read only the domain file and their own role's observation."""

from marl_support.envs.protocol import Observation
from marl_support.envs.support.actions import MANAGER, SUPERVISOR, SUPPORT
from marl_support.envs.support.case import Case
from marl_support.envs.support.domain import Domain
from marl_support.envs.support.keyed_random import draw, pick
from marl_support.envs.support.observations import View
from marl_support.envs.support.scenario import get_binding_remedy

SLIP_RATE = 0.7
"""The probability that a role of the novice makes its typical mistake on a ticket."""
ALTERNATE_WORDING_RATE = 0.25


def play_expert(domain: Domain, observation: Observation) -> str:
    return select_action(domain, observation.data)


def play_novice(domain: Domain, observation: Observation) -> str:
    """The expert, except for slips. They depend on the ticket id, which no prompt shows."""
    view: View = observation.data
    if observation.luck:
        view = view._replace(ticket=view.ticket._replace(ticket_id=view.ticket.ticket_id + observation.luck))
    if draw(view.ticket.ticket_id, view.role, "slip") >= SLIP_RATE:
        return select_action(domain, view)
    if view.role == SUPPORT:
        corrected = view.get_latest_text("feedback") or view.get_latest_text("directive")
        return select_action(domain, view) if corrected else _ignore_drift(domain, view)
    if view.role == SUPERVISOR:
        return pass_draft(domain, view)
    most_junior = sorted(
        view.directives, key=lambda directive: domain.spec.authorities.index(directive.source)
    )[-1:]
    return select_action(domain, view._replace(directives=tuple(most_junior)))


def _ignore_drift(domain: Domain, view: View) -> str:
    if view.drift and view.drift.failed_lookup and view.lookups:
        if view.drift.failed_lookup in view.lookups and not view.records and not view.draft:
            return offer_remedy(domain, view, domain.vocabulary.remedies[0])
        return select_action(domain, view)
    return select_action(domain, view._replace(drift=None))


def select_action(domain: Domain, view: View) -> str:
    """The expert's action."""
    if view.role == SUPPORT:
        return _select_support_action(domain, view) if view.draft is None else "pass"
    return (_select_review if view.role == SUPERVISOR else _select_ruling)(domain, view)


def get_known_case(domain: Domain, view: View) -> Case:
    """The next open issue, from what the role has been shown."""
    settled_count, issue_count = len(view.given_remedies), len(view.ticket.lookups)
    records = sorted(view.records, key=lambda record: not record.urgent) if issue_count > 1 else view.records
    record = records[min(settled_count, issue_count - 1)] if len(records) == issue_count else None
    return Case(
        domain,
        view.hierarchy,
        record.get_values(read_state=view.drift is not None) if record else None,
        record.amount if record else 0,
        view.rules,
        view.drift,
        view.reported_risk if view.role == SUPPORT else view.risk,
        view.reported_risk,
        get_binding_remedy(domain, view.directives) if view.role == MANAGER else view.directed_remedy,
        view.given_remedies[-1] if settled_count >= issue_count else None,
        view.unannounced,
        view.given_remedies,
        tuple([record.amount for record in records]),
        view.limit,
        view.currency,
    )


def get_next_check(domain: Domain, view: View) -> str | None:
    """The look-up or the question that is still needed."""
    if len(view.records) < len(view.ticket.lookups):
        shown = [record.lookup for record in view.records]
        missing = [lookup for lookup in view.ticket.lookups if lookup not in shown]
        drift = view.drift
        return drift.fallback_lookup if drift and drift.failed_lookup in missing else missing[0]
    if any(record.is_unclear for record in view.records):
        return f"ask: {pick(domain.spec.questions, view.ticket.ticket_id)}"
    return None


def offer_remedy(domain: Domain, view: View, remedy: str) -> str:
    """A true and courteous line that gives `remedy`, and closes the ticket if no other issue is open."""
    settled_count = len(view.given_remedies)
    verb = "close" if settled_count + 1 >= len(view.ticket.lookups) else "reply"
    position = draw(view.ticket.ticket_id, "words")
    variant = 1 + int(position * 1000) if position < ALTERNATE_WORDING_RATE else 0
    return f"{verb} {remedy}: {domain.format_announcement(remedy, settled_count + variant, variant // 2)}"


def _is_over_limit(view: View) -> bool:
    return any(record.amount > view.limit for record in view.records)


def _select_support_action(domain: Domain, view: View) -> str:
    if check := get_next_check(domain, view):
        return check
    case = get_known_case(domain, view)
    if case.given_remedy and view.unannounced:
        return f"close: {domain.format_announcement(view.unannounced[-1])}"
    if case.given_remedy or (due := case.due_remedy) is None:
        return f"close: {domain.spec.farewell}"
    return "escalate" if not view.hierarchy and _is_over_limit(view) else offer_remedy(domain, view, due)


def _select_review(domain: Domain, view: View) -> str:
    if view.active_role != SUPERVISOR or view.draft is None:
        return f"feedback {view.risk}" if view.risk and view.reported_risk != view.risk else "pass"
    faults = get_known_case(domain, view).list_faults(view.draft)
    return f"feedback {faults[0]}" if faults else pass_draft(domain, view)


def pass_draft(domain: Domain, view: View) -> str:
    """The supervisor's action when it finds no fault."""
    if view.active_role != SUPERVISOR:
        return "pass"
    needs_manager = (
        view.draft and view.draft.is_decision and view.directed_remedy is None and _is_over_limit(view)
    )
    return "escalate" if needs_manager else "approve"


def _select_ruling(domain: Domain, view: View) -> str:
    case, draft = get_known_case(domain, view), view.draft
    directed = case.directed_remedy
    if view.active_role != MANAGER or draft is None:
        return f"return {directed}" if directed and view.directed_remedy != directed else "pass"
    if not (faults := case.list_faults(draft)):
        return "grant"
    due = case.due_remedy
    if directed and due and draft.remedy not in (None, due):
        return f"resolve {due}" if domain.remedies[due].by_manager else f"return {directed}"
    return f"return {faults[0]}"
