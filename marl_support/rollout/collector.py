"""Expand many trees together, one frontier at a time, so that each policy gets large batches."""

import math
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from marl_support.engine.sampling import Completion, Generation
from marl_support.envs.protocol import Environment, Observation, Split, Step
from marl_support.policies.base import Policy, Request, Team
from marl_support.records.prompt import ChatPrompt
from marl_support.records.tree import Branch, Node, Sample, Tree
from marl_support.rollout.async_rewards import AsyncRewards, ScoredBranch, set_rewards, to_floats
from marl_support.rollout.branching import BranchingConfig
from marl_support.rollout.env_runner import EnvRunner, EpisodeState, JointAction


@dataclass
class Rollout:
    """A tree, each node's state, and the token ids of each model-made sample by node, role and index."""

    tree: Tree
    rng: random.Random
    branches_at_root: bool
    """The tree branches without waiting for a deciding turn."""
    episodes: dict[int, EpisodeState] = field(default_factory=dict)
    completions: dict[tuple[int, str, int], Completion] = field(default_factory=dict)


@dataclass
class FrontierNode:
    rollout: Rollout
    index: int
    episode: EpisodeState
    branchings_left: int
    is_branching: bool = False
    """Whether the current turn branches."""
    draw_count: int = 1
    """How many merged draws have led here. Each continues with a draw of its own."""

    @property
    def node(self) -> Node:
        return self.rollout.tree.nodes[self.index]


@dataclass
class _Edge:
    parent: FrontierNode
    action: JointAction
    branch: Branch
    step: Step


def collect_rollouts(
    runner: EnvRunner,
    team: Team,
    scenario_seeds: Iterable[int],
    split: Split,
    branching: BranchingConfig = BranchingConfig(),  # noqa: B008
    sampling_seeds: Iterable[str] | None = None,
    progress: float = 1.0,
) -> list[Rollout]:
    """One tree for each scenario. A tree's samples depend only on its entry in `sampling_seeds`."""
    seeds, frontier = list(scenario_seeds), []
    for seed, key in zip(seeds, map(str, seeds) if sampling_seeds is None else sampling_seeds, strict=True):
        episode, rng = runner.reset(seed, split, progress), random.Random(key)
        labels = {name: str(value) for name, value in runner.env.labels(episode.state).items()}
        at_root = branching.branch_turns == "all" or rng.random() < branching.root_share
        rollout = Rollout(Tree(seed, [Node(0, {})], labels), rng, at_root)
        frontier.append(FrontierNode(rollout, 0, episode, branching.count_branching_turns(runner.max_turns)))
    rollouts, rewards = [root.rollout for root in frontier], AsyncRewards(runner.env)
    try:
        while frontier:
            _sample_actions(runner, team, branching, frontier)
            edges = _step_frontier(runner, branching, [entry for entry in frontier if not entry.node.failed])
            if runner.uses_llm:
                _postprocess_edges(runner, branching, edges, rewards)
            frontier = _expand_frontier(runner, branching, edges)
        rewards.apply_results()
    finally:
        rewards.cancel()
        for policy in team.values():
            policy.reset_prefix_cache()
    for rollout in rollouts:
        compute_returns(rollout.tree)
    return rollouts


def _choose_sample_count(runner: EnvRunner, branching: BranchingConfig, entry: FrontierNode) -> int:
    """How many samples each acting role gives. A turn's first node decides whether the turn branches."""
    starts_turn = not entry.episode.turn_actions
    if starts_turn:
        entry.is_branching = entry.branchings_left > 0 and (
            entry.rollout.branches_at_root or runner.env.deciding(entry.episode.state)
        )
        entry.branchings_left -= entry.is_branching
    branches = entry.is_branching and (starts_turn or branching.cross)
    return branching.generations if branches else entry.draw_count


def _merge_equal_decisions(entry: FrontierNode, roles: Sequence[str]) -> None:
    """Keep the first draw of each joint decision of `roles`, weighted by that decision's count.

    That draw is a random one of its stratum, so weighted means and gradients keep their expectation.
    """
    samples, completions = entry.node.samples, entry.rollout.completions
    strata: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, draw in enumerate(zip(*(samples[role] for role in roles), strict=True)):
        strata[tuple(one.text if one.decision is None else one.decision for one in draw)].append(index)
    for role in roles:
        drawn, samples[role] = samples[role], []
        drawn_completions = [completions.pop((entry.index, role, at), None) for at in range(len(drawn))]
        for index, (first, *others) in enumerate(strata.values()):
            drawn[first].weight = 1.0 + len(others)
            samples[role].append(drawn[first])
            if completion := drawn_completions[first]:
                completions[entry.index, role, index] = completion


def _sample_actions(
    runner: EnvRunner, team: Team, branching: BranchingConfig, frontier: Sequence[FrontierNode]
) -> None:
    batches: dict[Policy, list[tuple[FrontierNode, Request]]] = defaultdict(list)
    with runner.wrap_env_errors():
        for entry in frontier:
            count = _choose_sample_count(runner, branching, entry)
            entry.rollout.episodes[entry.index] = entry.episode
            for role in runner.env.movers(entry.episode.state):
                seed = None if branching.greedy else entry.rollout.rng.getrandbits(60)
                request = runner.make_request(entry.episode, role, count, seed)
                record_request(entry.node, request, runner.env.channels)
                batches[team[role]].append((entry, request))
    for policy, batch in batches.items():
        results = policy.generate([request for _, request in batch])
        for (entry, request), generations in zip(batch, results, strict=True):
            if generations is None:
                entry.node.failed = True
            else:
                _record_samples(runner, entry, request, generations)
    for entry in frontier if branching.merge_decisions else ():
        samples = entry.node.samples
        for roles in [[role] for role in samples] if branching.cross else [list(samples)]:
            _merge_equal_decisions(entry, roles)


def record_request(node: Node, request: Request, channels: Sequence[str]) -> None:
    """Store the role's prompt, and those lines of `channels` that the transition has let through."""
    role, prompt, observation = request.role, request.prompt, request.observation
    node.prompts[role] = str(prompt)
    if isinstance(prompt, ChatPrompt):
        node.messages[role] = prompt.messages
    lines = (*observation.lines, *observation.pending)
    if marked := [(kind, text) for kind, text in lines if kind in channels and text in prompt]:
        node.marked_lines[role] = marked


def get_expert_decision(env: Environment, state: Any, observation: Observation) -> str | None:
    expert = env.players.get("expert")
    return env.get_decision(state, observation.role, expert(observation)) if expert else None


def make_sample(
    env: Environment, state: Any, role: str, generation: Generation, expert_decision: str | None = None
) -> Sample:
    text, completion = generation.text, generation.completion
    decision = env.get_decision(state, role, text) or ""
    return Sample(
        text,
        tokens=len(completion.tokens) if completion else 0,
        truncated=generation.truncated,
        decision=None if decision == text else decision,
        expert_decision=None if expert_decision == decision else expert_decision,
    )


def _record_samples(
    runner: EnvRunner, entry: FrontierNode, request: Request, generations: list[Generation]
) -> None:
    env, state, role = runner.env, entry.episode.state, request.role
    with runner.wrap_env_errors():
        expert_decision = get_expert_decision(env, state, request.observation)
        entry.node.samples[role] = [make_sample(env, state, role, g, expert_decision) for g in generations]
    for index, generation in enumerate(generations):
        if generation.completion:
            entry.rollout.completions[entry.index, role, index] = generation.completion


def make_branch(choice: dict[str, int], step: Step) -> Branch:
    branch = Branch(
        choice,
        0.0,
        success=None if step.success is None else bool(step.success),
        facts=to_floats(step.facts),
        cause=step.cause,
        cause_kind=step.cause_kind,
        excluded=step.excluded,
    )
    return set_rewards(branch, step)


def _step_frontier(
    runner: EnvRunner, branching: BranchingConfig, frontier: Sequence[FrontierNode]
) -> list[_Edge]:
    """Apply every joint action of every node, in one batch."""
    choices = [
        (entry, choice)
        for entry in frontier
        for choice in branching.list_joint_actions(
            {r: len(entry.node.samples[r]) for r in entry.node.prompts}
        )
    ]
    actions = [
        JointAction(entry.episode, {role: entry.node.samples[role][at].text for role, at in choice.items()})
        for entry, choice in choices
    ]
    edges = []
    for (entry, choice), action, step in zip(choices, actions, runner.step_without_llm(actions), strict=True):
        branch = make_branch(choice, step)
        counts = [entry.node.samples[role][at].weight for role, at in choice.items()]
        branch.weight = math.prod(counts) if branching.cross else counts[0]
        entry.node.branches.append(branch)
        edges.append(_Edge(entry, action, branch, step))
    return edges


def _postprocess_edges(
    runner: EnvRunner, branching: BranchingConfig, edges: Sequence[_Edge], rewards: AsyncRewards
) -> None:
    """Wait for the LLM only where an episode continues, or where `stop_above` needs the reward at once."""
    blocking, background = list[_Edge](), list[_Edge]()
    for edge in edges:
        must_wait = branching.stop_above is not None or runner.should_continue(edge.parent.episode, edge.step)
        (blocking if must_wait else background).append(edge)

    def describe(group: Sequence[_Edge]) -> list[ScoredBranch]:
        return [ScoredBranch(edge.parent.rollout.tree, edge.branch, edge.step) for edge in group]

    rewards.submit(describe(background))
    for edge, step in zip(blocking, rewards.wait_for(describe(blocking)), strict=True):
        edge.step = step
        set_rewards(edge.branch, step)


def _expand_frontier(
    runner: EnvRunner, branching: BranchingConfig, edges: Sequence[_Edge]
) -> list[FrontierNode]:
    """Add a child node for each branch whose episode continues."""
    continuing = [
        edge
        for edge in edges
        if runner.should_continue(edge.parent.episode, edge.step) and not _terminates_early(branching, edge)
    ]
    frontier = []
    episodes = runner.apply_transitions([(edge.action, edge.step) for edge in continuing])
    for edge, episode in zip(continuing, episodes, strict=True):
        parent, nodes = edge.parent, edge.parent.rollout.tree.nodes
        edge.branch.child = index = len(nodes)
        nodes.append(Node(episode.turn if episode else parent.node.turn + 1, {}, failed=episode is None))
        if episode:
            draw_count = min(round(edge.branch.weight), branching.generations)
            frontier.append(replace(parent, index=index, episode=episode, draw_count=draw_count))
    return frontier


def _terminates_early(branching: BranchingConfig, edge: _Edge) -> bool:
    if branching.stop_above is None or not edge.step.turn_over:
        return False
    branches = edge.parent.node.list_branch_probabilities()
    return sum(branch.reward * probability for branch, probability in branches) > branching.stop_above


def compute_returns(tree: Tree) -> None:
    """Set each branch's `value`. A branch whose continuations are all excluded is excluded too."""
    values: dict[int | None, float] = {}
    for index, node in reversed(list(enumerate(tree.nodes))):
        for branch in node.branches:
            branch.value = branch.reward + values.get(branch.child, 0.0)
            if branch.child is not None and tree.nodes[branch.child].is_excluded:
                branch.excluded = True
        if scored := node.scored_branches:
            values[index] = fmean([branch.value for branch in scored], [branch.weight for branch in scored])
