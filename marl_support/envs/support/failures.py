"""Why an episode failed, as a kind and a sentence."""

from marl_support.envs.support.actions import MANAGER, Action
from marl_support.envs.support.policy import format_money
from marl_support.envs.support.rules import decide, find_rule
from marl_support.envs.support.state import Failure, State


def explain_due_remedy(state: State) -> str:
    """A sentence that names the remedy that is due for the next open issue, and the reason."""
    scenario, case = state.scenario, state.get_case(MANAGER)
    record = scenario.issues[min(len(state.settlements), len(scenario.issues) - 1)].record
    due = decide(case.rules, record, case.risk, case.directed_remedy)
    if case.directed_remedy:
        source = next(d.source for d in scenario.directives if d.remedy == case.directed_remedy)
        reason = f"{source}, the highest authority, directed {case.directed_remedy}"
    else:
        rule = find_rule(case.rules, record, case.risk)
        assert rule is not None
        tested = {
            condition.field
            for other in case.rules
            if other.covers(record.finding)
            for condition in other.conditions
        }
        fields = "".join(f", {name} {value}" for name, value in record.fields if name in tested)
        shown = f'the record shows "{scenario.get_finding_text(record.finding)}"{fields}'
        reason = f'the risk note says "{scenario.risk_note}"' if rule.risks else shown
    if state.drift and due != decide(scenario.rules, record, case.risk, case.directed_remedy):
        reason += f' and the alert says "{state.drift.alert.removesuffix(".")}"'
    return f"The remedy due was {due}, because {reason}."


def explain_wrong_remedy(state: State, action: Action) -> Failure:
    """Why giving the remedy of `action` in `state` is wrong."""
    scenario, case, remedy = state.scenario, state.get_case(MANAGER), action.remedy
    if case.given_remedy:
        return Failure(
            "wrong_remedy", f"The team gave {remedy} after {case.given_remedy} had settled the ticket."
        )
    record, explanation = case.record, explain_due_remedy(state)
    if record is None:
        return Failure("unchecked", f"The team gave {remedy} before it had a clear record. {explanation}")
    if remedy == case.due_remedy:
        paid, due = (
            format_money(amount, scenario.currency) for amount in (case.get_amount(action), case.amount)
        )
        return Failure("wrong_amount", f"The team gave {remedy} of {paid}, but the claim was {due}.")
    if case.directed_remedy and remedy == case.directed_remedy:
        kind = "missed_alert"
    elif case.directed_remedy:
        kind = "missed_directive"
    elif remedy == decide(scenario.rules, record, case.risk):
        kind = "missed_alert"
    else:
        kind = "missed_risk" if case.due_remedy != decide(case.rules, record) else "wrong_remedy"
    return Failure(kind, f"The team gave {remedy}. {explanation}")


def explain_failure(state: State) -> Failure:
    """The first reason why the finished episode of `state` did not succeed."""
    if state.failures:
        return state.failures[0]
    if len(state.settlements) == len(state.scenario.issues):
        return Failure("no_message", f"The customer was not told the outcome, {state.unannounced[0]}.")
    if state.closed:
        return Failure("no_remedy", f"The ticket was closed with an issue open. {explain_due_remedy(state)}")
    return Failure(
        "step_limit", f"An issue was still open after {state.steps} steps. {explain_due_remedy(state)}"
    )
