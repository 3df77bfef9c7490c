"""Test what a team reads: replay each scenario with one thing changed, and attribute failures to roles."""

from collections import defaultdict
from collections.abc import Sequence
from random import Random

from msgspec import Struct

from marl_support.envs.protocol import Split
from marl_support.errors import UserError
from marl_support.evaluation.episodes import compute_outcome, run_episodes
from marl_support.evaluation.metrics import compute_rate
from marl_support.policies.base import Team, make_scripted_team
from marl_support.records.evaluation import Rate
from marl_support.records.run import FORMAT_VERSION
from marl_support.records.tree import Tree
from marl_support.rollout.env_runner import EnvRunner

REFERENCE_PLAYER = "expert"


class Pair(Struct):
    """A scenario and one perturbed copy. A decision is the last joint action, without its free text."""

    seed: int
    channel: str
    should_change: bool
    """Whether the expert's decision differs between the two."""
    original_decision: dict[str, str]
    perturbed_decision: dict[str, str]
    both_succeeded: bool


class ChannelResult(Struct):
    changed: Rate
    """Among the pairs whose decision should change."""
    changed_correctly: Rate
    """Among the same pairs: the decision changed, and both episodes succeeded."""
    held: Rate
    """Among the pairs whose decision should hold."""
    held_correctly: Rate


class Failure(Struct):
    seed: int
    cause: str | None
    fixed_by: list[str]
    """The roles whose replacement by the expert, alone, makes the episode succeed."""


class PerturbationReport(Struct):
    """`perturbation.json`."""

    env_fingerprint: str
    episodes: int
    errors: int
    """Replays that are left out because an API call failed."""
    channels: dict[str, ChannelResult]
    fixed_by: dict[str, Rate]
    """By role, the fraction of failed episodes that the expert in that role fixes."""
    not_fixed: Rate
    """The fraction of failed episodes that no single replacement fixes."""
    failures: list[Failure]
    pairs: list[Pair]
    format_version: int = FORMAT_VERSION


def run_perturbation_tests(
    runner: EnvRunner, team: Team, seeds: Sequence[int], split: Split = "test"
) -> PerturbationReport:
    """Episodes are greedy and have no LLM judge or customer, so only the change can alter a decision."""
    env, runner = runner.env, runner.copy_without_llm()
    if REFERENCE_PLAYER not in env.players or not env.defines_success:
        raise UserError(
            f"perturb needs a task with success and an expert player. {type(env).__name__} has not both."
        )
    expert = make_scripted_team(env, REFERENCE_PLAYER)
    originals = {tree.seed: tree for tree in run_episodes(runner, team, seeds, split) if not tree.failed}
    if not originals:
        raise UserError(
            "No episode has a result: an API call failed in each. Check the endpoint and its key."
        )
    pairs, pair_errors = _run_pairs(runner, team, expert, originals, split)
    failed = [tree for tree in originals.values() if not _has_succeeded(tree)]
    failures = _attribute_failures(runner, team, expert, failed, split)
    by_channel = defaultdict(list)
    for pair in pairs:
        by_channel[pair.channel].append(pair)
    return PerturbationReport(
        env_fingerprint=runner.env_fingerprint,
        episodes=len(originals),
        errors=len(seeds) - len(originals) + pair_errors + len(failed) - len(failures),
        channels={channel: _summarize_channel(group) for channel, group in sorted(by_channel.items())},
        fixed_by={role: _make_rate([role in each.fixed_by for each in failures]) for role in env.roles},
        not_fixed=_make_rate([not failure.fixed_by for failure in failures]),
        failures=failures,
        pairs=pairs,
    )


def _run_pairs(
    runner: EnvRunner, team: Team, expert: Team, originals: dict[int, Tree], split: Split
) -> tuple[list[Pair], int]:
    """The pairs, and the number that lost an episode to a failed API call."""
    env = runner.env
    with runner.wrap_env_errors():
        copies = [
            (seed, channel, runner.reset_to(state, seed, split))
            for seed in originals
            for channel, state in env.list_perturbations(env.start(seed, split), Random(f"perturb {seed}"))
        ]
    replay = runner.copy_with_initial_states({index: episode for index, (*_, episode) in enumerate(copies)})
    expert_originals = {tree.seed: tree for tree in run_episodes(runner, expert, list(originals), split)}
    expert_trees, trees = (run_episodes(replay, each, range(len(copies)), split) for each in (expert, team))
    pairs = []
    for (seed, channel, _), expert_tree, tree in zip(copies, expert_trees, trees, strict=True):
        if tree.failed or expert_tree.failed or expert_originals[seed].failed:
            continue
        if not (_has_succeeded(expert_tree) and _has_succeeded(expert_originals[seed])):
            raise UserError(
                f"The expert fails {env.describe_scenario(seed, split)} or its {channel} copy within "
                f"num_turns={runner.max_turns}, so the right decision is unknown."
            )
        pairs.append(
            Pair(
                seed,
                channel,
                should_change=_get_decision(expert_tree) != _get_decision(expert_originals[seed]),
                original_decision=_get_decision(originals[seed]),
                perturbed_decision=_get_decision(tree),
                both_succeeded=_has_succeeded(tree) and _has_succeeded(originals[seed]),
            )
        )
    return pairs, len(copies) - len(pairs)


def _attribute_failures(
    runner: EnvRunner, team: Team, expert: Team, trees: Sequence[Tree], split: Split
) -> list[Failure]:
    seeds = [tree.seed for tree in trees]
    replays = {
        role: list(run_episodes(runner, {**team, role: expert[role]}, seeds, split))
        for role in runner.env.roles
    }
    return [
        Failure(
            tree.seed,
            tree.nodes[-1].branches[0].cause,
            [role for role, replayed in replays.items() if _has_succeeded(replayed[index])],
        )
        for index, tree in enumerate(trees)
        if not any(replayed[index].failed for replayed in replays.values())
    ]


def _has_succeeded(tree: Tree) -> bool:
    return compute_outcome(tree)[0] == 1


def _get_decision(tree: Tree) -> dict[str, str]:
    samples = {role: sample for role, (sample,) in tree.nodes[-1].samples.items()}
    return {role: each.text if each.decision is None else each.decision for role, each in samples.items()}


def _summarize_channel(pairs: Sequence[Pair]) -> ChannelResult:
    rates = []
    for should_change in (True, False):
        group = [pair for pair in pairs if pair.should_change == should_change]
        as_expected = [(pair.original_decision != pair.perturbed_decision) == should_change for pair in group]
        correct = [
            expected and pair.both_succeeded for expected, pair in zip(as_expected, group, strict=True)
        ]
        rates += [_make_rate(as_expected), _make_rate(correct)]
    return ChannelResult(*rates)


def _make_rate(outcomes: Sequence[bool]) -> Rate:
    return compute_rate(sum(outcomes), len(outcomes))
