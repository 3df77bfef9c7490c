"""What an API model is told about its role, since it has had no warm start and follows no grammar."""

from typing import Any

from marl_support.envs.protocol import SystemPrompt
from marl_support.envs.support.actions import MANAGER, SUPERVISOR, SUPPORT, VERBS, ActionType
from marl_support.envs.support.domain import MIXED, Domain
from marl_support.envs.support.handbook import build_handbook

_DUTIES = {
    SUPPORT: "You are a customer support agent. Look the records up, ask the customer when they are unclear, "
    "then close with the remedy that they call for and a short, courteous message that states it. Follow "
    "alerts, feedback and directives. Escalate only when you are shown a limit and the claim is above it. "
    "A look-up or a question carries no remedy.",
    SUPERVISOR: "You supervise a support agent, who cannot see the risk note. Check each draft against the "
    "records, the alerts and that note. If it is wrong, give feedback that names the fault. If it is sound, "
    "approve it. Escalate it instead if it settles a claim above your limit and the manager has not "
    "directed it.",
    MANAGER: "You rule on escalated tickets. The directive from the highest authority binds. If the draft "
    "gives the remedy that is due, resolve with no remedy, which grants the draft. Otherwise send it back "
    "with the directed remedy or with the draft's fault.",
}
_ARGUMENTS = {SUPPORT: ("remedy",), SUPERVISOR: ("fault",), MANAGER: ("remedy", "fault")}


def build_system_prompt(domain: Domain, role: str, sequential: bool, prints_rules: bool) -> SystemPrompt:
    vocabulary = domain.vocabulary
    verbs: dict[str, str] = {**(vocabulary.lookups if role == SUPPORT else {}), **VERBS[role]}
    if not sequential:
        verbs["pass"] = ActionType.PASS
    choices = {"remedy": vocabulary.remedies, "fault": vocabulary.faults}
    properties: dict[str, Any] = {
        "action_type": {"type": "string", "enum": list(map(str, verbs.values()))},
        **{name: {"type": ["string", "null"], "enum": [*choices[name], None]} for name in _ARGUMENTS[role]},
        "message": {"type": ["string", "null"]},
    }
    schema = {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
    remedies = "; ".join(f"{name}: {remedy.description}" for name, remedy in domain.remedies.items())
    form = (
        "Write the action that the prompt asks for as one JSON object and nothing else. action_type is "
        f"{', '.join(f'{kind} (for {verb})' for verb, kind in verbs.items())}. "
        f"Set {', '.join(_ARGUMENTS[role])} and message to null where the action does not need them."
    )
    handbook = build_handbook(domain, MIXED, prints_rules)
    return SystemPrompt(f"{_DUTIES[role]}\nThe remedies: {remedies}.\nThe rules: {handbook}\n{form}", schema)
