"""`hierarchy`, plus an edit that `external.expert_model` proposes to each role's last answer."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from marl_support.envs.protocol import Environment, Observation, render
from marl_support.errors import UserError
from marl_support.llm import Reply, build_data_messages, get_client

PREFIX = "Expert edit: "
_INSTRUCTIONS = (
    "You coach one member of a team. You are shown what the member knows now, and their last answer. Propose "
    "in one short sentence how to edit that answer for the next turn. "
    'Answer with one JSON object: {"edit": "..."}.'
)


class Edit(Reply):
    edit: str = Field(min_length=1, max_length=200)


async def transition(
    agent_completions: Sequence[str],
    prompt_history_per_agent: Sequence[Sequence[str]],
    observations: Sequence[Observation],
    env: Environment,
    state: Any,
    expert_model: str | None,
    expert: Mapping[str, Any],
) -> list[str]:
    if not (expert_model and expert.get("base_url")):
        raise UserError(
            "external.mode=expert_edits needs external.expert_model and external.expert.base_url."
        )
    client = get_client(env, "external.expert", {**expert, "model": expert_model})

    async def build_prompt(observation: Observation, completion: str, history: Sequence[str]) -> str:
        lines = _insert_earlier_edits(render(observation.lines).split("\n"), history[-1])
        if completion.strip() not in ("", "pass"):
            # One call for each role, on that role's view, so that no edit can leak what another role knows.
            data = {"knows": env.format_prompt(state, observation.role, None), "last_answer": completion}
            if rules := env.get_rules_text(state, observation.role):
                data = {"rules": rules, **data}
            proposal = await client.generate_object(build_data_messages(_INSTRUCTIONS, data), Edit)
            lines.append(PREFIX + " ".join(proposal.edit.split()))
        return "\n".join(lines)

    return await asyncio.gather(
        *map(build_prompt, observations, agent_completions, prompt_history_per_agent, strict=False)
    )


def _insert_earlier_edits(lines: list[str], last_prompt: str) -> list[str]:
    """Put the last prompt's edits at their original indices, so that prompts only grow at the end."""
    without_header = last_prompt[max(0, last_prompt.find(lines[0])) :]
    for index, line in enumerate(without_header.split("\n")):
        if line.startswith(PREFIX):
            lines.insert(index, line)
    return lines
