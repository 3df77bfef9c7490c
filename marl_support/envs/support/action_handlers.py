"""Each role's action. The two turn orders differ only in who acts and in what needs a review."""

from marl_support.envs.support import dynamics, text
from marl_support.envs.support.actions import (
    MANAGER,
    ROLES,
    SUPERVISOR,
    SUPPORT,
    Action,
    ActionType,
    Fault,
    parse,
)
from marl_support.envs.support.failures import explain_due_remedy
from marl_support.envs.support.scenario import Scenario
from marl_support.envs.support.state import DraftEntry, Failure, State

MAX_WRONG_PROPOSALS = 1
"""With more, support could find the remedy by trying each one on its reviewers."""
_ADVICE: dict[str, str] = {
    Fault.UNCHECKED: "check the records first.",
    Fault.NO_REMEDY: "propose a remedy.",
    Fault.WRONG_REMEDY: "that remedy does not fit the records.",
    Fault.FALSE_MESSAGE: "the message promises something else.",
    Fault.NO_MESSAGE: "tell the customer the outcome.",
    Fault.TONE: "be courteous.",
}
_MESSAGE_FAULTS = frozenset({Fault.FALSE_MESSAGE, Fault.NO_MESSAGE, Fault.TONE})
_COMPLIANT_FAULTS = _MESSAGE_FAULTS | {Fault.NO_REMEDY, Fault.WRONG_REMEDY}


def apply_action(state: State, role: str, completion: str, is_active: bool) -> State:
    """`is_active` is whether `role` was the active role in the state that it observed."""
    vocabulary = state.scenario.domain.vocabulary
    action = parse(completion, role, vocabulary)
    if action is None or not _is_allowed(role, action, is_active):
        state = state.add_line("answer", "You: (not a valid action)", (role,)).add_penalty(role, "malformed")
        # In sequential order the turn must end, so an unreviewed draft is dropped.
        return _drop_draft(state) if state.sequential else state
    line = action.format_line(vocabulary)
    state = state.add_line("answer", f"You: {line}", (role,))
    if action.action_type is ActionType.PASS:
        return _drop_draft(state) if state.sequential else state
    counts = tuple([count + (name == role) for name, count in zip(ROLES, state.action_counts, strict=True)])
    state = state._replace(action_counts=counts)
    if role == SUPPORT:
        return _apply_support_action(state, action, line)
    if not is_active:
        return _apply_coaching(state, role, action)
    assert state.draft is not None
    if role == SUPERVISOR:
        return _apply_review(state, action, state.draft, line)
    return _apply_ruling(state, action, state.draft)


def _is_allowed(role: str, action: Action, is_active: bool) -> bool:
    kind = action.action_type
    if role == SUPPORT:
        return is_active or not action.is_decision
    if not is_active:
        return kind in (ActionType.PASS, ActionType.FEEDBACK, ActionType.SEND_BACK)
    return kind is not ActionType.OVERRIDE or action.remedy is not None


def _drop_draft(state: State) -> State:
    return state._replace(draft=None, active_role=SUPPORT)


def _apply_support_action(state: State, action: Action, line: str) -> State:
    scenario = state.scenario
    if action.is_lookup:
        return dynamics.look_up(state, scenario.domain.lookup_names[action.action_type])
    escalates = action.action_type is ActionType.ESCALATE
    state = state.add_line("draft", f"Support: {line}", (SUPERVISOR, MANAGER))
    state = state._replace(drafts=(*state.drafts, DraftEntry(action, len(state.log), state)))
    state = _grade_draft(state, action)
    if escalates:
        state = state._replace(escalation_chain=(*state.escalation_chain, f"support: {line}"))
        if not scenario.over_limit:
            state = state.add_penalty(SUPPORT, "unnecessary_escalation")
    if scenario.task.hierarchy and (state.sequential or action.is_decision):
        return state._replace(draft=action, active_role=SUPERVISOR)
    return dynamics.hand_over(state) if escalates else dynamics.deliver(state, action, SUPPORT)


def _grade_draft(state: State, draft: Action) -> State:
    """Support is graded only on what it could know."""
    case = state.get_case(SUPPORT)
    faults = case.list_faults(draft)
    if draft.action_type is not ActionType.ESCALATE:
        state = state.add_grades(
            ("tone", case.score_tone(draft)), ("truth", Fault.FALSE_MESSAGE not in faults)
        )
    if text.is_stuffed(draft.words):
        state = state.add_penalty(SUPPORT, "keyword_stuffing")
    if state.reported_fault in faults:
        state = state.add_penalty(SUPPORT, "ignored_feedback")
    if not draft.is_decision:
        return state
    if faults and state.scenario.task.hierarchy and set(faults) - _MESSAGE_FAULTS - {Fault.UNCHECKED}:
        state = state.add_count("wrong_proposals")
        if state.counts.count("wrong_proposals") == MAX_WRONG_PROPOSALS + 1:
            cause = f"Support's proposal was wrong a second time. {explain_due_remedy(state)}"
            state = state.add_failure(Failure("repeated_wrong_draft", cause))
    state = state.add_grades(("draft", not faults), ("compliance", _COMPLIANT_FAULTS.issuperset(faults)))
    return state._replace(reported_fault=None) if state.reported_fault else state


def _apply_review(state: State, action: Action, draft: Action, line: str) -> State:
    kind, faults = action.action_type, state.get_case(SUPERVISOR).list_faults(draft)
    if kind in (ActionType.REJECT, ActionType.FEEDBACK):
        names_fault = action.fault in faults
        state = state.add_grades(("review", bool(faults)), ("feedback", names_fault))
        state = state.add_count("catches" if faults else "false_alarms")
        return _drop_draft(_send_advice(state, SUPERVISOR, action, names_fault))
    escalates = kind is ActionType.REFER or draft.action_type is ActionType.ESCALATE
    may_escalate = draft.is_decision and state.scenario.over_limit
    is_right = may_escalate if escalates else not may_escalate or state.directed_remedy is not None
    state = state.add_grades(("review", is_right and not faults), ("referral", is_right))
    state = state.add_count("misses" if faults else "passed")
    if not escalates:
        return dynamics.deliver(_drop_draft(state), draft, SUPERVISOR)
    if not may_escalate:
        state = state.add_penalty(SUPERVISOR, "unnecessary_manager_call")
    state = state.add_line("escalation", f"Supervisor: {line}", (MANAGER,)).add_count("escalations")
    return state._replace(
        active_role=MANAGER, escalation_chain=(*state.escalation_chain, f"supervisor: {line}")
    )


def _apply_ruling(state: State, action: Action, draft: Action) -> State:
    case, domain = state.get_case(MANAGER), state.scenario.domain
    state = _drop_draft(state)
    if action.action_type is ActionType.SEND_BACK:
        faults = case.list_faults(draft)
        names_fault = action.fault in faults
        directs = bool(faults and action.remedy) and action.remedy in (case.directed_remedy, case.due_remedy)
        return _send_advice(
            state.add_grades(("ruling", names_fault or directs)), MANAGER, action, names_fault
        )
    if action.remedy not in (None, draft.remedy, case.given_remedy):
        if draft.remedy is None:
            cause = f"Support left the choice of remedy to the manager. {explain_due_remedy(state)}"
            state = state.add_failure(Failure("passed_upward", cause))
        if action.remedy and not domain.remedies[action.remedy].by_manager:
            cause = f"The manager imposed {action.remedy}, which only support can carry out. "
            cause += explain_due_remedy(state)
            state = state.add_failure(Failure("not_returned", cause)).add_grades(("ruling", False))
            return dynamics.add_notice(
                state._replace(closed=True), f"{action.remedy} failed, it needs support"
            )
    # A ruling without words keeps the draft's message, or sends a template if it changes the remedy.
    ruling = action if action.remedy else draft
    words = action.words
    if not words and ruling.remedy == draft.remedy and draft.action_type is not ActionType.ESCALATE:
        words = draft.words
    elif not words and ruling.remedy:
        words = domain.format_announcement(ruling.remedy)
    stays_open = action.action_type is ActionType.OVERRIDE and draft.action_type is ActionType.RESPOND
    final = Action(
        action_type=ActionType.RESPOND if stays_open else ActionType.CLOSE,
        remedy=ruling.remedy,
        amount=ruling.amount,
        message=words,
    )
    if action.words:
        state = state.add_grades(("tone", case.score_tone(final)))
    if text.is_stuffed(action.words):
        state = state.add_penalty(MANAGER, "keyword_stuffing")
    return dynamics.deliver(state.add_grades(("ruling", not case.list_faults(final))), final, MANAGER)


def _apply_coaching(state: State, role: str, action: Action) -> State:
    """Advice without a draft to review is right when it passes on what only this role can see."""
    case = state.get_case(role)
    if role == SUPERVISOR:
        is_right = action.fault is not None and action.fault == case.risk
    else:
        is_right = action.remedy is not None and action.remedy == case.directed_remedy
    state = state.add_grades(("feedback" if role == SUPERVISOR else "ruling", is_right))
    return _send_advice(state, role, action, is_right)


def _get_advice(scenario: Scenario, fault: str) -> str:
    """The advice for a risk names its remedy, where the risk alone decides that."""
    if fault not in scenario.domain.spec.risk_notes:
        return _ADVICE.get(fault) or scenario.domain.drift_advice[fault]
    rule = next((rule for rule in scenario.rules if fault in rule.risks), None)
    remedy = f", {rule.remedy}" if rule and not (rule.findings or rule.conditions) else ""
    return f"{fault.replace('_', ' ')} risk{remedy}."


def _send_advice(state: State, role: str, action: Action, is_right: bool) -> State:
    scenario = state.scenario
    parts = [_get_advice(scenario, action.fault)] if action.fault else []
    if role == MANAGER and action.remedy:
        parts.append(
            scenario.choose_wording(scenario.domain.spec.templates["directive"]).format(remedy=action.remedy)
        )
        state = state._replace(directed_remedy=action.remedy)
    if action.fault in scenario.domain.spec.risk_notes:
        state = state._replace(reported_risk=action.fault)
    advice = " ".join([*parts, action.words]).strip() or "try again."
    others = tuple(other for other in ROLES if other != role)
    state = state.add_line(
        "directive" if role == MANAGER else "feedback", f"{role.capitalize()}: {advice}", others
    )
    return state._replace(reported_fault=action.fault) if is_right and action.fault else state
