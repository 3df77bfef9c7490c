"""Score joint actions with a weighted list of a user's functions."""

import inspect
import math
from collections.abc import Awaitable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from numbers import Real
from statistics import fmean
from typing import Any, NamedTuple

from marl_support.envs import plugins
from marl_support.envs.custom.binding import BoundFunction, ScoringInput
from marl_support.errors import CallFailed, UserError
lazy from marl_support.llm.event_loop import gather_calls

type FunctionSetting = str | plugins.UserFunction
type RewardSetting = (
    FunctionSetting
    | Sequence[FunctionSetting | tuple[FunctionSetting, float]]
    | Mapping[str, FunctionSetting]
)
type Scores = list[float | None]
"""One score for the team, or one per role. None is a score that the function could not give."""


class RewardTerm(NamedTuple):
    name: str
    function: BoundFunction
    weight: float


class Call(NamedTuple):
    function: BoundFunction
    sample: ScoringInput
    location: str


class JointReward(NamedTuple):
    parts: dict[str, float]
    """Empty when no function gave a score."""
    role_rewards: dict[str, float]


def load_reward_terms(
    reward: RewardSetting,
    weights: Sequence[float] | Mapping[str, float] | None,
    roles: Sequence[str],
    columns: Collection[str],
) -> list[RewardTerm]:
    entries: list[tuple[str | None, Any]]
    if isinstance(reward, Mapping):
        entries = list(reward.items())
    else:
        entries = [(None, entry) for entry in (reward if isinstance(reward, list | tuple) else [reward])]
    if not entries:
        raise UserError("env.reward needs at least one function.")
    terms: dict[str, RewardTerm] = {}
    for given_name, entry in entries:
        is_pair = isinstance(entry, list | tuple) and len(entry) == 2
        if is_pair and weights is not None:
            raise UserError("Give weights either in env.reward's pairs or in env.reward_weights, not both.")
        source, weight = entry if is_pair else (entry, 1.0)
        function = BoundFunction(plugins.load(source, "env.reward"), "env.reward", roles, columns)
        qualified_name = source if isinstance(source, str) else function.name
        name = stem = given_name or qualified_name.replace(":", ".").rpartition(".")[2].strip("<>")
        for suffix in range(2, len(terms) + 2):
            name = f"{stem}_{suffix}" if name in terms else name
        terms[name] = RewardTerm(name, function, weight)
    return _apply_weights(terms, weights)


def _apply_weights(terms: Mapping[str, RewardTerm], weights: Any) -> list[RewardTerm]:
    if isinstance(weights, list | tuple) and len(weights) == len(terms):
        weights = dict(zip(terms, weights, strict=True))
    if weights is not None and not (isinstance(weights, Mapping) and set(weights) <= set(terms)):
        raise UserError(f"env.reward_weights={weights} needs one number for each of: {', '.join(terms)}.")
    weighted = [term._replace(weight=(weights or {}).get(name, term.weight)) for name, term in terms.items()]
    for term in weighted:
        if not isinstance(term.weight, Real) or not math.isfinite(term.weight):
            raise UserError(f"env.reward_weights: {term.name} has {term.weight!r}, not a finite number.")
    return weighted


def run_calls(calls: Sequence[Call]) -> list[Scores | None]:
    """Each call's scores, or None where it raised `CallFailed`. Coroutines run concurrently."""
    results: list[Any] = []
    with ExitStack() as unawaited:
        for call in calls:
            try:
                with _add_location(call), plugins.wrap_user_errors(call.function.function):
                    result = call.function(call.sample)
                    results.append(result if inspect.isawaitable(result) else _parse_scores(call, result))
            except CallFailed:
                results.append(None)
            if inspect.iscoroutine(results[-1]):
                unawaited.callback(results[-1].close)
        unawaited.pop_all()
    if pending := [index for index, result in enumerate(results) if inspect.isawaitable(result)]:
        awaited = gather_calls([_await_scores(calls[index], results[index]) for index in pending])
        for index, scores in zip(pending, awaited, strict=True):
            results[index] = scores
    return results


async def _await_scores(call: Call, result: Awaitable[Any]) -> Scores:
    with _add_location(call), plugins.wrap_user_errors(call.function.function):
        return _parse_scores(call, await result)


@contextmanager
def _add_location(call: Call) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        completions = list(call.sample.completions)
        raise UserError(f"{error} Input: {call.location}, completions {completions!r:.300}.") from error


def _parse_scores(call: Call, returned: Any) -> Scores:
    values = returned.tolist() if hasattr(returned, "tolist") else returned
    values = values if isinstance(values, list | tuple) else [values]
    role_count = len(call.function.roles) if call.function.layout == "named" else 1
    if len(values) in (1, role_count) and all(
        value is None or (hasattr(value, "__float__") and math.isfinite(value)) for value in values
    ):
        return [None if value is None else float(value) for value in values]
    alternative = f", or one for each of the {role_count} completions" if role_count > 1 else ""
    raise UserError(
        f"{call.function.name} returned {returned!r:.200}. "
        f"It must return a list with one finite number or None, the joint reward{alternative}."
    )


def combine_scores(
    terms: Sequence[RewardTerm], results: Sequence[Scores | None], roles: Sequence[str]
) -> JointReward:
    """Sum the weighted terms. As in TRL, a term that returns None does not apply to this sample."""
    parts: dict[str, float] = {}
    role_rewards, is_per_role = dict.fromkeys(roles, 0.0), False
    for term, scores in zip(terms, results, strict=True):
        if scores is None:
            return JointReward({}, {})
        if given := [score for score in scores if score is not None]:
            parts[term.name] = term.weight * fmean(given)
            is_per_role |= len(scores) > 1
            for role, score in zip(roles, scores * len(roles), strict=False):
                role_rewards[role] += parts[term.name] if score is None else term.weight * score
    return JointReward(parts, role_rewards if is_per_role else {})
