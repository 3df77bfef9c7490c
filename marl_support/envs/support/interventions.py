"""What a visitor of the demo can do to a ticket, and the actions that are offered to one who plays a role."""

from functools import partial
from random import Random

from marl_support.envs.protocol import Control
from marl_support.envs.support import dynamics
from marl_support.envs.support.actions import SUPERVISOR, SUPPORT
from marl_support.envs.support.domain_schema import DriftSpec
from marl_support.envs.support.drift import build_drift
from marl_support.envs.support.state import State
from marl_support.errors import UserError

CUSTOMER = "customer"


def list_controls(state: State) -> list[Control[State]]:
    if state.done:
        return []
    controls: list[Control[State]] = []
    if state.reply or not state.steps:
        scripted_text = state.reply.text if state.reply else state.scenario.ticket.text
        controls.append(
            Control("Customer's words", set_customer_text, default=scripted_text, speaker=CUSTOMER)
        )
    if not state.drift and (events := {event.kind: event for event in state.scenario.domain.active_drift}):
        controls.append(
            Control("Trigger drift", partial(_trigger_drift, events), tuple(events), next(iter(events)))
        )
    return controls


def set_customer_text(state: State, text: str) -> State:
    """Replace the customer's latest message. The records stay as they are."""
    if state.steps:
        return state.with_reply_text(text)
    ticket = state.scenario.ticket._replace(text=" ".join(text.split()))
    return dynamics.open_ticket(state.scenario._replace(ticket=ticket), state.sequential)


def _trigger_drift(events: dict[str, DriftSpec], state: State, kind: str) -> State:
    """Replace the scheduled drift. The event fires now or, while a draft is waiting, after its review."""
    if state.drift:
        raise UserError("This ticket has had its drift event. A ticket has only one.")
    if kind not in events:
        raise UserError(f"The drift kind {kind!r} is not one of: {', '.join(events)}.")
    scenario = state.scenario
    if (drift := build_drift(Random(scenario.ticket.ticket_id), scenario, events[kind], 0)) is None:
        raise UserError(f"The domain has no {kind} edit for this ticket.")
    state = state._replace(scenario=scenario._replace(drift=drift))
    return state if state.draft else dynamics.end_turn(state)


def list_actions(state: State, role: str) -> list[str]:
    """Complete action lines for `role`. They depend on whose turn it is, never on the records."""
    domain, is_active = state.scenario.domain, state.active_role == role
    remedies, faults = domain.vocabulary.remedies, domain.vocabulary.faults
    if role == SUPPORT:
        always = [*domain.vocabulary.lookups, f"ask: {domain.spec.questions[0]}"]
        verbs = ("close", "reply") if len(state.scenario.issues) > 1 else ("close",)
        decisions = [f"{verb} {r}: {domain.format_announcement(r)}" for verb in verbs for r in remedies]
        return [*always, *decisions, "escalate"] if is_active else [*always, "pass"]
    if role == SUPERVISOR:
        return [
            *(("approve", "reject", "escalate") if is_active else ("pass",)),
            *(f"feedback {f}" for f in faults),
        ]
    decisions = ["grant", *(f"resolve {name}" for name in remedies if domain.remedies[name].by_manager)]
    return [
        *(decisions if is_active else ["pass"]),
        *(f"return {argument}" for argument in (*remedies, *faults)),
    ]
