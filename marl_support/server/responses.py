"""Response bodies. Until an episode is over, they hold one role's view and no more."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from marl_support.envs.http_schema import HttpSchema
from marl_support.envs.protocol import Step
from marl_support.policies.base import Request
from marl_support.records.prompt import ChatPrompt
from marl_support.server.episode import Episode
from marl_support.server.json_io import Json


def build_step_body(http_schema: HttpSchema, episode: Episode, reported_step_count: int | None) -> Json:
    """The reward covers the steps after `reported_step_count`. With None there is no reward."""
    steps = [record.step for record in episode.history[reported_step_count:]]
    reward = None if reported_step_count is None else _build_reward(http_schema, steps)
    request = episode.make_request()
    body = http_schema.get_response_fields(request.observation) | {
        "active_role": http_schema.to_wire_name(episode.role),
        "observation": _build_observation(http_schema, episode, request),
        "reward": reward,
    }
    return _to_builtins(body | _build_result(http_schema, episode))


def build_state_body(http_schema: HttpSchema, episode: Episode) -> Json:
    body = {"step_count": len(episode.history), **build_step_body(http_schema, episode, None)}
    del body["reward"]
    return body


def build_replay_body(http_schema: HttpSchema, episode: Episode) -> Json:
    """An action may hold private notes, so other roles' actions are null while the episode runs."""
    steps = [
        {
            "actions": {
                http_schema.to_wire_name(role): text if episode.done or role == episode.role else None
                for role, text in record.actions.items()
            },
            "reward": _build_reward(http_schema, [record.step]),
        }
        for record in episode.history
    ]
    return build_state_body(http_schema, episode) | {"steps": _to_builtins(steps)}


def _build_observation(http_schema: HttpSchema, episode: Episode, request: Request) -> Json:
    observation = request.observation
    fields = http_schema.get_observation_fields(observation) | {
        "active_role": http_schema.to_wire_name(episode.role),
        "is_done": episode.done,
        "prompt": None if episode.done else str(request.prompt),
        "grammar": None if episode.done else observation.grammar,
    }
    if isinstance(request.prompt, ChatPrompt):
        fields["messages"] = None if episode.done else request.prompt.messages
    if request.stop_strings:
        fields["stop_strings"] = request.stop_strings
    if episode.includes_view and http_schema.view:
        fields["view"] = http_schema.view.dump_python(observation.data, mode="json")
    if episode.is_evaluation:
        fields["source"] = {name: getattr(observation, name) for name in ("lines", "pending", "luck")}
    return fields


def _build_reward(http_schema: HttpSchema, steps: Sequence[Step]) -> Json:
    role_rewards = _sum_by_key(step.role_rewards for step in steps)
    return {
        "value": sum((step.reward for step in steps), 0.0),
        "role_reward": {http_schema.to_wire_name(role): value for role, value in role_rewards.items()},
        "breakdown": _sum_by_key(step.parts for step in steps),
    } | http_schema.get_reward_fields(steps)


def _build_result(http_schema: HttpSchema, episode: Episode) -> Json:
    """`done`, `info` and, at the end, `final_score`. Any earlier, the seed and labels would be a leak."""
    if not episode.done:
        return {"done": False, "info": {}}
    last = episode.history[-1].step
    score = http_schema.compute_final_score(sum(record.step.reward for record in episode.history))
    info: Json = {
        "success": last.success,
        "final_score": score,
        "cause": last.cause,
        "cause_kind": last.cause_kind,
        "excluded": last.excluded,
        "seed": episode.current.seed,
        "labels": dict(episode.labels),
        "facts": dict(last.facts),
    }
    if episode.is_evaluation:
        info["tree"] = episode.build_tree()
    return {"done": True, "final_score": score, "info": info}


def _sum_by_key(mappings: Iterable[Mapping[str, float]]) -> dict[str, float]:
    totals = defaultdict[str, float](float)
    for mapping in mappings:
        for key, value in mapping.items():
            totals[key] += value
    return dict(totals)


def _to_builtins(value: Any) -> Any:
    """Fails here, before the session changes, if `value` is not JSON. NumPy values are converted."""
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_encode_unknown))


def _encode_unknown(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else value.tolist()
