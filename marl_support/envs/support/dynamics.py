"""What actions do to the records and the customer, and when drift fires."""

from marl_support.envs.protocol import Line
from marl_support.envs.support import customer, text
from marl_support.envs.support.actions import MANAGER, ROLES, SUPERVISOR, SUPPORT, Action, ActionType, Fault
from marl_support.envs.support.case import Case
from marl_support.envs.support.failures import explain_due_remedy, explain_wrong_remedy
from marl_support.envs.support.keyed_random import pick
from marl_support.envs.support.messages import MessageResult
from marl_support.envs.support.policy import format_money
from marl_support.envs.support.rules import decide
from marl_support.envs.support.scenario import Issue, Scenario
from marl_support.envs.support.state import UNCLEAR, Event, Failure, Message, Record, Settlement, State


def open_ticket(scenario: Scenario, sequential: bool) -> State:
    ticket, hierarchy = scenario.ticket, scenario.task.hierarchy
    lines = [("ticket", f"Ticket: {ticket.category}", ROLES), ("customer", f"Customer: {ticket.text}", ROLES)]
    if scenario.prints_rules:
        rules = "; ".join(map(scenario.render_rule, scenario.rules))
        lines.append(("rules", f"Rules, first match wins: {rules}.", ROLES))
    events = [Event(Line(kind, text), roles) for kind, text, roles in lines]
    limit = Line("policy", f"Limit: {format_money(scenario.limit, scenario.currency)}")
    events.append(Event(limit, (SUPERVISOR if hierarchy else SUPPORT,)))
    if hierarchy:
        events.append(Event(Line("risk", f"Risk: {scenario.risk_note}"), (SUPERVISOR, MANAGER)))
    for source, remedy in scenario.directives:
        template = scenario.choose_wording(scenario.domain.spec.templates["authority"], source)
        events.append(
            Event(Line("authority", template.format(source=source, remedy=remedy or "grant")), (MANAGER,))
        )
    conversation = (Message("customer", ticket.text),)
    return end_turn(
        State(scenario, sequential, scenario.persona.frustration, tuple(events), conversation=conversation)
    )


def end_turn(state: State) -> State:
    """Fire drift that is due, unless a draft is waiting, and start the next turn's part of the log."""
    drift = state.scenario.drift
    if (
        drift
        and not (state.drift or state.draft or state.done)
        and state.action_counts[0] + 1 >= drift.before_action
    ):
        state = state._replace(drift=drift).add_line("drift", f"Alert: {drift.alert}")
    return state._replace(turn_start=len(state.log))


def look_up(state: State, lookup: str) -> State:
    """During an outage one look-up fails, and its fallback returns a copy of its records."""
    before, drift = state, state.drift
    state = state._replace(lookups=(*state.lookups, lookup))
    sources = (lookup, drift.failed_lookup) if drift and lookup == drift.fallback_lookup else (lookup,)
    issues = [issue for issue in state.scenario.issues if issue.family.lookup in sources]
    if drift and lookup == drift.failed_lookup:
        state = state.add_line("tool", f"{lookup.capitalize()}: look-up failed")
    elif issues:
        for issue in issues:
            state = _show_record(state, issue)
    else:
        state = state.add_line("tool", f"{lookup.capitalize()}: nothing unusual")
    useful = set(state.records) != set(before.records)
    if not useful and lookup in before.lookups:
        state = state.add_penalty(SUPPORT, "repetition")
    return state.add_grades(("lookup", useful))


def _pick_stale_finding(scenario: Scenario, issue: Issue) -> str:
    """Another finding of the family for the old field, with a different remedy where one exists."""
    record, findings = issue.record, issue.family.findings
    excluded = (None, decide(scenario.rules, record))
    misleading = [f for f in findings if decide(scenario.rules, record._replace(finding=f)) not in excluded]
    return pick(misleading or [record.finding], scenario.ticket.ticket_id, "stale")


def _show_record(state: State, issue: Issue) -> State:
    scenario, values = state.scenario, issue.record
    finding = None if issue.unclear and not state.asked else values.finding
    status = scenario.get_finding_text(finding) if finding else UNCLEAR
    urgent = len(scenario.issues) > 1 and issue is scenario.issues[0]
    fields = values.fields if finding else ()
    record = Record(
        issue.family.lookup, status, None, values.amount, scenario.currency, fields, urgent, finding, None
    )
    if state.drift and state.drift.renames_field:
        stale = _pick_stale_finding(scenario, issue)
        record = record._replace(
            status=scenario.get_finding_text(stale), status_finding=stale, state=status, state_finding=finding
        )
    others = tuple(other for other in state.records if other.lookup != record.lookup)
    return state._replace(records=(*others, record)).add_line("tool", record.format_line())


def deliver(state: State, action: Action, authority: str) -> State:
    """Let `action` reach the customer and the records. `authority` is the role that lets it through."""
    case, words, kind = state.get_case(MANAGER), action.words, action.action_type
    if words:
        if any(
            sent.role == "agent" and text.is_repetition(words, sent.content) for sent in state.conversation
        ):
            state = state.add_penalty(SUPPORT, "repetition")
        state = state._replace(conversation=(*state.conversation, Message("agent", words)))
    intent: customer.Intent = "waiting"
    if action.remedy and action.remedy != case.given_remedy:
        state, intent = _settle(state, case, action, authority), "thanks"
    elif kind is ActionType.ASK and case.given_remedy:
        state = state.add_penalty(SUPPORT, "contradiction")
    elif kind is ActionType.ASK and not state.asked:
        state, intent = state._replace(asked=True), "details"
    if words:
        state = _apply_result(state, case.grade_message(action))
    closes = kind is ActionType.CLOSE
    progress = intent != "waiting" or (closes and case.given_remedy is not None)
    frustration = customer.update_frustration(
        state.scenario.persona, state.frustration, case.score_tone(action), progress
    )
    state = state._replace(frustration=frustration, closed=closes)
    return state if closes else _add_customer_reply(state, intent)


def _apply_result(state: State, message_result: MessageResult) -> State:
    if message_result.fault and message_result.cause:
        state = state.add_failure(Failure(message_result.fault, message_result.cause))
        return state.add_count("false_messages") if message_result.is_false else state
    return state._replace(
        unannounced=tuple([name for name in state.unannounced if name not in message_result.announced])
    )


def _add_customer_reply(state: State, intent: customer.Intent) -> State:
    reply = customer.draw_reply(
        intent, state.frustration, state.scenario.ticket.ticket_id, state.action_counts[0]
    )
    state = state._replace(reply=reply, conversation=(*state.conversation, Message("customer", reply.text)))
    state = state.add_line("customer", f"Customer: {reply.text}")
    if intent == "details":
        unclear = {record.lookup for record in state.records if record.is_unclear}
        for issue in state.scenario.issues:
            if issue.family.lookup in unclear:
                state = _show_record(state, issue)
    return state


def _settle(state: State, case: Case, action: Action, authority: str) -> State:
    """A wrong remedy takes effect all the same, unless drift has withdrawn it."""
    scenario, remedy = state.scenario, action.remedy
    assert remedy is not None
    spec, amount, faults = (
        scenario.domain.remedies[remedy],
        case.get_amount(action),
        case.list_remedy_faults(action),
    )
    if faults:
        state = state.add_failure(explain_wrong_remedy(state, action))
    has_limit = authority != MANAGER and state.directed_remedy is None
    above_limit = has_limit and max(amount, case.amount) > scenario.limit
    if above_limit:
        claim, limit = (
            format_money(x, scenario.currency) for x in (max(amount, case.amount), scenario.limit)
        )
        cause = (
            f"A claim of {claim} was settled by {authority}, whose limit is {limit}. It had to be escalated."
        )
        state = state.add_failure(Failure("above_limit", cause))
    is_excess = remedy != case.due_remedy or amount > case.amount or case.given_remedy if faults else False
    if above_limit or (is_excess and (spec.pays or spec.costly)) or Fault.UNCHECKED in faults:
        state = state.add_penalty(authority, "policy_violation")
    if state.drift and remedy == state.drift.withdrawn_remedy:
        return add_notice(state, f"{remedy} failed, it is unavailable")
    state = state._replace(
        settlements=(*state.settlements, Settlement(remedy, amount)), unannounced=(*state.unannounced, remedy)
    )
    return add_notice(state, f"{remedy} {format_money(amount, scenario.currency)}" if spec.pays else remedy)


def hand_over(state: State) -> State:
    """Support, working alone, passes the ticket on. That needs a checked claim above its limit."""
    scenario = state.scenario
    if not any(record.amount > scenario.limit for record in state.records):
        cause = f"Support escalated without a record of a claim above its limit. {explain_due_remedy(state)}"
        state = state.add_failure(Failure("passed_upward", cause))
    handed_over = tuple(
        Settlement(None, issue.record.amount) for issue in scenario.issues[len(state.settlements) :]
    )
    state = state._replace(settlements=state.settlements + handed_over, closed=True)
    return add_notice(state.add_count("escalations"), "passed to a specialist")


def add_notice(state: State, outcome: str) -> State:
    notice = f"Outcome: {outcome}"
    return state._replace(conversation=(*state.conversation, Message("system", notice))).add_line(
        "tool", notice
    )
