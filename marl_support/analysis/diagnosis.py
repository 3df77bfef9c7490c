"""Find the action that lost the reward, by comparing an episode with a better sibling and with the expert."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import groupby, pairwise
from typing import NamedTuple

from marl_support.analysis.paths import Edge, Episode, compute_score, list_episodes, list_penalties
from marl_support.records.tree import Sample, Tree

UNKNOWN_CAUSE = "cause not recorded"
TOLERANCE = 1e-6

type Departure = tuple[str, str, str | None]
"""A role, its decision, and the scripted expert's decision if that differs."""


class Diagnosis(NamedTuple):
    episode: Episode
    better: Episode | None
    """None if no episode of the tree scored more."""
    edge: Edge
    """The branch of `episode` that lost the reward. Without `roles`, its most penalised or last branch."""
    roles: tuple[str, ...]
    """Whose action it was. Roles that acted at once and cannot be told apart are all named."""


def get_cause_kind(episode: Episode) -> str | None:
    """A failure's group: the environment's label or else its largest penalty. None if it did not fail."""
    last = episode[-1].branch
    if last.cause_kind or last.success is not False:
        return last.cause_kind
    penalties = list_penalties(edge.branch for edge in episode)
    return f"penalty {penalties[0]}" if penalties else UNKNOWN_CAUSE


def diagnose_tree(tree: Tree) -> list[Diagnosis]:
    """One diagnosis for each cause of failure or, if nothing failed, one for the lowest score.

    Those that have a better episode to compare with come first, and then those with the lowest score.
    """
    episodes = sorted(list_episodes(tree), key=compute_score)
    by_cause: dict[str | None, list[Episode]] = {}
    for episode in episodes:
        by_cause.setdefault(get_cause_kind(episode), []).append(episode)
    failures = [group for cause, group in by_cause.items() if cause] or list(by_cause.values())
    diagnoses = [_diagnose_episode(group[0], episodes) for group in failures]
    return sorted(diagnoses, key=lambda diagnosis: diagnosis.better is None)


def _diagnose_episode(episode: Episode, episodes: Sequence[Episode]) -> Diagnosis:
    score = compute_score(episode)
    succeeded = [other for other in episodes if other[-1].branch.success and not episode[-1].branch.success]
    candidates = succeeded or [other for other in episodes if compute_score(other) > score + TOLERANCE]
    if not candidates:
        if get_cause_kind(episode) and (departures := _list_departures(episode)):
            index = _keep_first_of_each_turn(episode, departures)[-1]
            return Diagnosis(episode, None, episode[index], departures[index])
        edge = min(reversed(episode), key=lambda edge: min(edge.branch.reward, 0.0))
        return Diagnosis(episode, None, edge, ())
    decisions = _count_decisions(episode)

    def rank_candidate(other: Episode) -> tuple[float, ...]:
        """Among successes, the most similar isolates the fault. Otherwise the best shows the whole loss."""
        other_decisions, other_score = _count_decisions(other), round(compute_score(other), 6)
        distance = (decisions - other_decisions).total() + (other_decisions - decisions).total()
        return 0.0 if succeeded else other_score, _count_shared_edges(episode, other), -distance, other_score

    better = max(candidates, key=rank_candidate)
    fork = _count_shared_edges(episode, better)
    # A departure that the better episode also made did not set them apart.
    shared = {_get_departure(edge, role) for edge in better for role in edge.branch.choice}
    departures = _list_departures(episode, shared)
    after_fork = {index - fork: roles for index, roles in departures.items() if index >= fork}
    return Diagnosis(episode, better, *_locate_fault(episode[fork:], better[fork:], after_fork))


def _count_shared_edges(first: Episode, second: Episode) -> int:
    return sum(left.branch is right.branch for left, right in zip(first, second, strict=False))


def _get_sample(edge: Edge, role: str) -> Sample:
    return edge.node.samples[role][edge.branch.choice[role]]


def _get_actions(edge: Edge, with_text: bool = False) -> tuple[tuple[str, str], ...]:
    """Each acting role with its decision, or with its whole completion."""
    samples = ((role, _get_sample(edge, role)) for role in edge.branch.choice)
    return tuple(
        (role, sample.text if with_text or sample.decision is None else sample.decision)
        for role, sample in samples
    )


def _count_decisions(episode: Episode) -> Counter[tuple[str, str]]:
    return Counter(action for edge in episode for action in _get_actions(edge))


def _get_departure(edge: Edge, role: str) -> Departure:
    return role, dict(_get_actions(edge))[role], _get_sample(edge, role).expert_decision


def _list_departures(episode: Episode, ignored: Container[Departure] = ()) -> dict[int, tuple[str, ...]]:
    """By index, the roles that departed from the scripted expert's decision.

    A role that takes the expert's decision later has only delayed it. Delays are listed only if there is
    nothing else. One that went unpenalised, in a turn of its own, does not explain a failure.
    """
    departures: dict[int, tuple[str, ...]] = {}
    delays: dict[int, tuple[str, ...]] = {}
    for index, edge in enumerate(episode):
        for role in edge.branch.choice:
            expected = _get_sample(edge, role).expert_decision
            if expected is not None and _get_departure(edge, role) not in ignored:
                found = delays if (role, expected) in _count_decisions(episode[index + 1 :]) else departures
                found[index] = (*found.get(index, ()), role)
    turn_sizes = Counter(edge.node.turn for edge in episode)
    return departures or {
        index: roles
        for index, roles in delays.items()
        if episode[-1].branch.success is not False
        or episode[index].branch.reward < 0
        or turn_sizes[episode[index].node.turn] > 1
    }


def _align_paths(worse: Episode, better: Episode, with_text: bool) -> tuple[list[int], list[range]]:
    """For each action of `worse`, the index of its counterpart in `better`; and the ranges that differ.

    The paths are aligned as sequences, so that an extra action does not make all later ones differ.
    """
    actions, better_actions = ([_get_actions(edge, with_text) for edge in path] for path in (worse, better))
    counterparts: dict[int, int] = {}
    blocks = []
    for tag, start, end, low, high in SequenceMatcher(None, actions, better_actions, False).get_opcodes():
        # An omitted action is charged to the action that was taken in its place.
        first = min(start, len(worse) - 1)
        indices = range(first, max(end, first + 1))
        for offset, index in enumerate(indices):
            counterparts.setdefault(index, min(low + offset, high, len(better) - 1))
        if tag != "equal":
            blocks.append(indices)
    return list(counterparts.values()), blocks


def _list_divergences(worse: Episode, blocks: Sequence[range]) -> list[int]:
    """The actions with which each differing range begins. What other roles then do is a response to them."""
    return sorted(
        {
            index
            for block in blocks
            for index in next(groupby(block, key=lambda index: tuple(worse[index].branch.choice)))[1]
        }
    )


def _keep_first_of_each_turn(episode: Episode, indices: Iterable[int]) -> list[int]:
    return [next(group) for _, group in groupby(indices, key=lambda index: episode[index].node.turn)]


def _locate_fault(
    worse: Episode, better: Episode, departures: Mapping[int, tuple[str, ...]]
) -> tuple[Edge, tuple[str, ...]]:
    """The suspect action after which `worse` falls furthest behind. Both paths start at their fork."""
    has_failed = bool(better[-1].branch.success) and not worse[-1].branch.success
    decisions, better_decisions = _count_decisions(worse), _count_decisions(better)
    # An episode that made every decision of a successful one and still failed, failed by its free text.
    with_text = not departures and has_failed and better_decisions <= decisions
    counterparts, blocks = _align_paths(worse, better, with_text)
    if not blocks:
        with_text, (counterparts, blocks) = True, _align_paths(worse, better, with_text=True)
    if not blocks:
        return worse[-1], ()
    suspects = list(departures) or _list_divergences(worse, blocks)
    if departures or not has_failed:
        suspects = _keep_first_of_each_turn(worse, suspects)
    bounds = [*((index, counterparts[index]) for index in suspects), (len(worse), len(better))]
    losses = {
        start: round(compute_score(better[low:high]) - compute_score(worse[start:end]), 6)
        for (start, low), (end, high) in pairwise(bounds)
    }
    index = max(reversed(losses), key=lambda start: losses[start])
    edge, counterpart = worse[index], better[counterparts[index]]
    shared = set(_get_actions(counterpart, with_text))
    differing = [action[0] for action in _get_actions(edge, with_text) if action not in shared]
    roles = departures.get(index) or differing
    return edge, _select_roles(edge, counterpart, roles or edge.branch.choice)


def _select_roles(edge: Edge, better: Edge, roles: Iterable[str]) -> tuple[str, ...]:
    """Those of `roles` whose own reward, and then whose advantage, fell most."""
    deficits = {
        role: (
            round(edge.branch.own_reward(role) - better.branch.own_reward(role), 6),
            round(_get_sample(edge, role).advantage or 0.0, 6),
        )
        for role in roles
    }
    return tuple(role for role, deficit in deficits.items() if deficit == min(deficits.values()))
