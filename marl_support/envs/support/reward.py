"""The reward. A penalty is charged on its own step. Credit is paid on the last step, and only on success."""

from collections.abc import Iterable
from typing import NamedTuple

from marl_support.envs.protocol import Step
from marl_support.envs.support.actions import MANAGER, ROLES, SUPERVISOR, SUPPORT
from marl_support.envs.support.failures import explain_failure
from marl_support.envs.support.rules import decide
from marl_support.envs.support.state import Penalty, Skill, State

SESSION_WEIGHTS = {
    "resolution_quality": 0.25,
    "sla_compliance": 0.15,
    "customer_satisfaction": 0.15,
    "policy_adherence": 0.15,
    "information_accuracy": 0.10,
    "efficiency": 0.10,
    "hierarchy_effectiveness": 0.10,
}
ROLE_WEIGHTS = {
    SUPPORT: {"empathy": 0.30, "information_gathering": 0.25, "response_accuracy": 0.25, "efficiency": 0.20},
    SUPERVISOR: {
        "oversight_quality": 0.35,
        "escalation_accuracy": 0.30,
        "feedback_usefulness": 0.20,
        "review_speed": 0.15,
    },
    MANAGER: {"decision_quality": 0.40, "conflict_resolution": 0.30, "final_outcome": 0.30},
}
PENALTIES: dict[Penalty, float] = {
    "repetition": -0.15,
    "policy_violation": -0.25,
    "unnecessary_escalation": -0.20,
    "unnecessary_manager_call": -0.20,
    "ignored_feedback": -0.15,
    "keyword_stuffing": -0.30,
    "contradiction": -0.15,
    "malformed": -0.10,
}
CORRECTED_CREDIT = 0.6
"""The fraction of the team's credit that is paid after a wrong proposal, so that guessing earns little."""
SLA_FACTOR = 1.5
"""The SLA allows this many times the expert's steps."""


class Rubrics(NamedTuple):
    """A judge's scores for an episode, each from 0 to 1."""

    empathy: float
    policy: float
    resolution: float
    oversight: float
    decision: float


def _get_mean_grade(state: State, *skills: Skill) -> float:
    """The mean grade for some skills. It is 1 if none of them was graded."""
    grades = [grade for skill, grade in state.grades if skill in skills]
    return sum(grades) / len(grades) if grades else 1.0


def compute_rule_rubrics(state: State) -> Rubrics:
    """The rule judge's scores, from ground truth and the text."""
    return Rubrics(
        empathy=_get_mean_grade(state, "tone"),
        policy=0.0 if state.violations else _get_mean_grade(state, "compliance"),
        resolution=float(state.success),
        oversight=_get_mean_grade(state, "review"),
        decision=_get_mean_grade(state, "ruling"),
    )


def count_expert_steps(state: State) -> int:
    """The number of steps that the expert team takes on this scenario."""
    scenario = state.scenario
    issues, drift, lookups = scenario.issues, scenario.drift, scenario.ticket.lookups
    # During an outage, one look-up can return the records of both issues.
    one_lookup = (
        drift and drift.before_action == 1 and {drift.failed_lookup, drift.fallback_lookup} == set(lookups)
    )
    steps, unclear = 1 if one_lookup else len(issues), issues[0].unclear
    if not scenario.task.hierarchy:
        return steps + unclear + (1 if scenario.over_limit else len(issues))
    directed = scenario.directed_remedy
    if not state.sequential:
        # The supervisor's warning and the manager's directive arrive before the first draft.
        return steps + unclear + 2 + (scenario.over_limit and not directed)
    rules, record = state.drift.rules if state.drift else scenario.rules, issues[0].record
    reviewed, final = decide(rules, record, scenario.risk), decide(rules, record, scenario.risk, directed)
    revised = reviewed != decide(rules, record)
    returned = final is not None and final != reviewed and not scenario.domain.remedies[final].by_manager
    return steps + 2 * (1 + unclear + revised + returned) + scenario.over_limit


def compute_components(
    state: State, rubrics: Rubrics
) -> tuple[dict[str, float], dict[str, dict[str, float]]]:
    """The session's and each role's components, from 0 to 1, before weights and the gate on success."""
    scenario, expert_steps = state.scenario, count_expert_steps(state)
    efficiency = min(1.0, expert_steps / max(1, state.steps))
    deadline = SLA_FACTOR * expert_steps
    sentiment = 1 - max(0.0, state.frustration - scenario.persona.frustration) / (
        1 - scenario.persona.frustration
    )
    session = {
        "resolution_quality": rubrics.resolution,
        "sla_compliance": min(1.0, max(0.0, 2 - state.steps / deadline)) if state.closed else 0.0,
        "customer_satisfaction": (sentiment + rubrics.empathy) / 2,
        "policy_adherence": rubrics.policy,
        "information_accuracy": _get_mean_grade(state, "truth", "draft"),
        "efficiency": efficiency,
        "hierarchy_effectiveness": _get_mean_grade(state, "review", "feedback", "ruling"),
    }
    roles = {
        SUPPORT: {
            "empathy": rubrics.empathy,
            "information_gathering": _get_mean_grade(state, "lookup"),
            "response_accuracy": rubrics.resolution * _get_mean_grade(state, "draft"),
            "efficiency": efficiency,
        }
    }
    if scenario.task.hierarchy:
        roles[SUPERVISOR] = {
            "oversight_quality": rubrics.oversight,
            "escalation_accuracy": _get_mean_grade(state, "referral"),
            "feedback_usefulness": rubrics.oversight * _get_mean_grade(state, "feedback"),
            "review_speed": 1 / (1 + state.counts.count("false_alarms")),
        }
    if state.action_counts[ROLES.index(MANAGER)]:
        roles[MANAGER] = {
            "decision_quality": rubrics.decision,
            "conflict_resolution": rubrics.decision * _get_mean_grade(state, "ruling"),
            "final_outcome": float(state.success),
        }
    return session, roles


def score_step(state: State, turn_over: bool = True, rubrics: Rubrics | None = None) -> Step[State]:
    """The step that led to `state`. `rubrics` replaces the rule judge's scores on an episode's last step."""
    parts: dict[str, float] = {}
    role_rewards: dict[str, float] = {}
    for role, name in state.penalties[state.charged_count :]:
        parts[f"penalty/{name}"] = parts.get(f"penalty/{name}", 0.0) + PENALTIES[name]
        role_rewards[role] = role_rewards.get(role, 0.0) + PENALTIES[name]
    if not state.done:
        return Step(state, sum(parts.values(), 0.0), parts, role_rewards, turn_over)
    success = state.success
    session, roles = compute_components(state, rubrics or compute_rule_rubrics(state))
    credit = success * (CORRECTED_CREDIT if "wrong_proposals" in state.counts else 1.0)
    parts |= {name: credit * weight * session[name] for name, weight in SESSION_WEIGHTS.items()}
    facts = _count_facts(state)
    for role, table in roles.items():
        earned = sum(weight * table[name] for name, weight in ROLE_WEIGHTS[role].items())
        role_rewards[role] = role_rewards.get(role, 0.0) + success * earned
        facts |= {f"{role}/{name}": success * value for name, value in table.items()}
    cause_kind, cause = (None, None) if success else explain_failure(state)
    return Step(state, sum(parts.values()), parts, role_rewards, True, success, facts, cause, cause_kind)


def _count_facts(state: State) -> dict[str, float]:
    escalated = "escalations" in state.counts
    # A directive that arrives before the first review makes the escalation unnecessary.
    needed = state.scenario.over_limit and (escalated or state.directed_remedy is None)
    count = state.counts.count
    return {
        "violations": state.violations,
        "false_messages": count("false_messages"),
        "escalations": float(escalated),
        "needed_escalations": float(needed),
        "right_escalations": float(escalated and needed),
        "catches": count("catches"),
        "wrong_drafts": count("catches") + count("misses"),
        "false_alarms": count("false_alarms"),
        "right_drafts": count("false_alarms") + count("passed"),
        "customer_replies": sum(message.role == "customer" for message in state.conversation) - 1,
        "steps": state.steps,
    }


def final_score(rewards: Iterable[float]) -> float:
    """An episode's step rewards, added and clipped to 0..1."""
    return min(1.0, max(0.0, sum(rewards)))
