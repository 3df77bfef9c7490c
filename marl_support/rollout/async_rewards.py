"""Apply an LLM judge's rewards. Finished episodes are judged in the background while the others continue."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from marl_support.envs.protocol import Environment, Step
from marl_support.llm.event_loop import start_calls
from marl_support.records.tree import Branch, Tree


class ScoredBranch(NamedTuple):
    tree: Tree
    branch: Branch
    rule_step: Step
    """The step before any LLM has seen it."""


def set_rewards(branch: Branch, step: Step) -> Branch:
    branch.reward = float(step.reward)
    branch.parts, branch.role_rewards = to_floats(step.parts), to_floats(step.role_rewards)
    return branch


def to_floats(values: Mapping[str, float]) -> dict[str, float]:
    """A user's environment may return booleans or numpy scalars, which the stored format does not take."""
    return {name: float(value) for name, value in values.items()}


class AsyncRewards:
    """If one call fails, its whole tree keeps the rule-based rewards.

    A judge may be called for some outcomes only, so dropping the tree would select by outcome. Mixing judged
    and rule-based rewards would bias the comparison of siblings.
    """

    def __init__(self, env: Environment) -> None:
        self._env = env
        self._results: list[tuple[ScoredBranch, Step | None]] = []
        self._pending: list[tuple[Sequence[ScoredBranch], Future[list[Step | None]]]] = []

    def submit(self, branches: Sequence[ScoredBranch]) -> None:
        if branches:
            calls = (self._env.postprocess_step(entry.rule_step) for entry in branches)
            self._pending.append((branches, start_calls(calls)))

    def wait_for(self, branches: Sequence[ScoredBranch]) -> list[Step]:
        """The steps from which these branches continue."""
        steps = start_calls(self._env.postprocess_step(entry.rule_step) for entry in branches).result()
        results = list(zip(branches, steps, strict=True))
        self._results += results
        return [step or entry.rule_step for entry, step in results]

    def apply_results(self) -> None:
        """Wait for every call, and write the final rewards."""
        for branches, future in self._pending:
            self._results += zip(branches, future.result(), strict=True)
        unjudged_trees = {id(entry.tree) for entry, step in self._results if step is None}
        for (tree, branch, rule_step), step in self._results:
            branch.unjudged = id(tree) in unjudged_trees
            set_rewards(branch, rule_step if branch.unjudged or step is None else step)

    def cancel(self) -> None:
        for _, future in self._pending:
            future.cancel()
