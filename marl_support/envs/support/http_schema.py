"""The support task's representation over HTTP."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, ClassVar, Literal

from pydantic import TypeAdapter, create_model

from marl_support.envs.http_schema import HttpSchema
from marl_support.envs.protocol import Observation, Step
from marl_support.envs.support import action_completion
from marl_support.envs.support.actions import (
    MANAGER,
    SUPERVISOR,
    SUPPORT,
    Action,
    ActionType,
    Vocabulary,
    get_owner,
)
from marl_support.envs.support.handbook import build_handbook
from marl_support.envs.support.observations import View
from marl_support.envs.support.policy import format_money
from marl_support.envs.support.reward import final_score
from marl_support.envs.support.tasks import TASKS
from marl_support.errors import UserError
lazy from marl_support.envs.support.env import SupportEnv

_PHASES = {SUPPORT: "support_handling", SUPERVISOR: "supervisor_review", MANAGER: "manager_override"}
_DRAFT_FIELDS = {"action_type", "message", "reason", "remedy", "amount"}
_ROLE_SCORES = {
    "empathy_score": "support/empathy",
    "oversight_score": "supervisor/oversight_quality",
    "decision_quality_score": "manager/decision_quality",
}


@lru_cache(maxsize=16)
def _build_action_model(vocabulary: Vocabulary) -> type[Action]:
    """`Action` with the domain's names as enums, so that `/schema` lists them and others are rejected."""
    literal: Any = Literal
    return create_model(
        "Action",
        __base__=Action,
        __doc__="One role's action. Only `remedy` and `amount` change the records.",
        action_type=literal[*vocabulary.lookups.values(), *map(str, ActionType)],
        remedy=(literal[*vocabulary.remedies] | None, None),
        fault=(literal[*vocabulary.faults] | None, None),
    )


class SupportHttpSchema(HttpSchema):
    wire_names: ClassVar = {SUPPORT: "support_agent"}
    view = TypeAdapter(View)

    def __init__(self, env: SupportEnv) -> None:
        self.env = env
        self.action = _build_action_model(env.domain.vocabulary)

    def get_author(self, action: Action) -> str | None:
        return get_owner(action)

    def get_task_env(self, task: str) -> SupportEnv:
        if task not in TASKS:
            raise UserError(f"task must be one of: {', '.join(TASKS)}.")
        return self.env.copy_with_task(task)

    def complete_action(self, observation: Observation, text: str) -> str:
        return action_completion.complete_action(self.env.domain, observation.data, text)

    def compute_final_score(self, total: float) -> float:
        return final_score([total])

    def get_reward_fields(self, steps: Sequence[Step]) -> dict[str, Any]:
        """Like all credit, these scores are 0 until the last step of a successful episode."""
        facts = steps[-1].facts if steps else {}
        return {name: float(facts.get(fact, 0)) for name, fact in _ROLE_SCORES.items()}

    def get_response_fields(self, observation: Observation) -> dict[str, Any]:
        return {"feedback": observation.data.get_latest_text("feedback")}

    def get_observation_fields(self, observation: Observation) -> dict[str, Any]:
        view: View = observation.data
        ticket, (actions, reviews, interventions) = view.ticket, view.action_counts
        return {
            "ticket_id": ticket.ticket_id,
            "category": ticket.category,
            "priority": ticket.priority,
            "subject": ticket.subject,
            "conversation_history": [message._asdict() for message in view.conversation_history],
            "customer_sentiment": view.customer_sentiment,
            "retrieved_data": _get_retrieved_data(view),
            "step": view.step,
            "max_steps": view.max_steps,
            "is_done": view.is_done,
            "active_role": view.active_role,
            "supervisor_feedback": view.get_latest_text("feedback"),
            "manager_directive": view.get_latest_text("directive"),
            "environment_event": view.get_latest_text("drift"),
            "policy_context": self._get_policy_context(view),
            "escalation_chain": list(view.escalation_chain),
            "hierarchy_state": {
                "support_agent_actions": actions,
                "supervisor_reviews": reviews,
                "manager_interventions": interventions,
                "current_phase": "closed" if view.is_done else _PHASES[view.active_role],
                "escalation_reason": view.escalation_chain[-1] if view.escalation_chain else None,
            },
            "draft": view.draft
            and view.draft.model_dump(mode="json", include=_DRAFT_FIELDS, exclude_none=True),
            "remedy_notice": action_completion.explain_missing_remedy(self.env.domain, view),
            "risk_note": view.risk_note,
            "directives": [{"source": d.source, "remedy": d.remedy or "grant"} for d in view.directives],
        }

    def _get_policy_context(self, view: View) -> str:
        handbook = build_handbook(self.env.domain, view.ticket.category, self.env.settings.randomize_rules)
        role = "The supervisor" if view.hierarchy else "Support"
        limit = f"{role} may settle claims up to {format_money(view.limit, view.currency)}."
        return " ".join(
            [handbook, limit, *(line.text for line in view.lines if line.kind in ("rules", "drift"))]
        )


def _get_retrieved_data(view: View) -> dict[str, dict[str, Any]]:
    failed_lookup = view.drift and view.drift.failed_lookup
    retrieved: dict[str, dict[str, Any]] = {
        lookup: {"error": "look-up failed"} if lookup == failed_lookup else {"status": "nothing unusual"}
        for lookup in view.lookups
    }
    for record in view.records:
        shown = {name: getattr(record, name) for name in ("status", "state", "amount", "currency", "urgent")}
        retrieved[record.lookup] = {name: v for name, v in shown.items() if v is not None} | dict(
            record.fields
        )
    return retrieved
