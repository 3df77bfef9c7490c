"""An `EnvRunner` behind CoMLRL's formatter, reward and transition functions.

CoMLRL does not tell the reward which branch it scores. It walks a tree depth first, scores all of a node's
branches, and then calls the transition for each in the same order. So a stack of open nodes knows the branch.
"""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from marl_support.engine.sampling import Generation
from marl_support.envs.protocol import Step
from marl_support.errors import UserError
from marl_support.records.tree import Branch, Node, Tree
from marl_support.rollout.branching import BranchingConfig
from marl_support.rollout.collector import compute_returns, make_branch, make_sample, record_request
from marl_support.rollout.env_runner import EnvRunner, EpisodeState, JointAction

type Item = Mapping[str, Any]
"""A dataset row: a scenario's `seed`, and the `progress` of training."""
FINISHED_PROMPT = "The episode is over."
"""Every branch runs to `num_turns`. One that has ended gets this prompt, and rewards of 0."""


@dataclass
class _OpenNode:
    episode: EpisodeState
    node: Node
    pending_branches: deque[tuple[list[str], Branch, JointAction, Step]] = field(default_factory=deque)


class ComlrlWrapper:
    def __init__(
        self, runner: EnvRunner, branching: BranchingConfig, render_prompt: Callable[[str, str], str]
    ) -> None:
        """`render_prompt` turns a role and its prompt into the text that the model reads."""
        self._runner, self._roles, self._render_prompt = runner, runner.env.roles, render_prompt
        self._choices = branching.list_joint_actions(dict.fromkeys(self._roles, branching.generations))
        self._item: Item | None = None
        self._stack: list[_OpenNode | None] = []
        self._trees: list[Tree] = []

    def make_formatters(self) -> list[Callable[[Item], str]]:
        def make_formatter(role: str) -> Callable[[Item], str]:
            return lambda item: self._get_prompt(self._reset(item), role)

        return list(map(make_formatter, self._roles))

    def compute_reward(self, *completions: Sequence[str], batch_items: Sequence[Item]) -> list[float]:
        """One joint action. `batch_items` must stay keyword-only, or CoMLRL leaves it out."""
        if batch_items[0] is not self._item:
            self._begin_tree(batch_items[0])
        current, texts = self._stack[-1], [text for (text,) in completions]
        if current is None:
            return [0.0]
        node, indices = current.node, self._choices[len(current.node.branches)]
        choice = {role: indices[role] for role in node.prompts}
        actions = {role: texts[self._roles.index(role)] for role in node.prompts}
        for role, index in choice.items():
            if index == len(node.samples.setdefault(role, [])):
                sample = make_sample(self._runner.env, current.episode.state, role, Generation(actions[role]))
                node.samples[role].append(sample)
        action = JointAction(current.episode, actions)
        (step,) = self._runner.step_batch([action])
        if step is None or step.excluded:
            raise _make_unscored_error("A call of the judge failed" if step is None else "A reward was None")
        branch = make_branch(choice, step)
        node.branches.append(branch)
        current.pending_branches.append((texts, branch, action, step))
        return [step.reward]

    def apply_transition(
        self, agent_completions: Sequence[str], response_history_per_agent: Sequence[Sequence[str]], **_: Any
    ) -> list[str]:
        del self._stack[len(response_history_per_agent[0]) :]
        parent = self._stack[-1]
        child = self._follow_branch(parent, list(agent_completions)) if parent else None
        self._stack.append(child)
        return [self._get_prompt(child.episode if child else None, role) for role in self._roles]

    def take_trees(self) -> list[Tree]:
        """The trees that CoMLRL has walked since the last call."""
        trees, self._trees = self._trees, []
        for tree in trees:
            compute_returns(tree)
        return trees

    def _reset(self, item: Item) -> EpisodeState:
        return self._runner.reset(item["seed"], "train", item["progress"])

    def _begin_tree(self, item: Item) -> None:
        episode, self._item = self._reset(item), item
        labels = {name: str(value) for name, value in self._runner.env.labels(episode.state).items()}
        self._trees.append(Tree(item["seed"], [], labels))
        self._stack = [self._open_node(episode)]

    def _open_node(self, episode: EpisodeState) -> _OpenNode:
        node, env = Node(episode.turn, {}), self._runner.env
        for role in env.movers(episode.state):
            record_request(node, self._runner.make_request(episode, role), env.channels)
        self._trees[-1].nodes.append(node)
        return _OpenNode(episode, node)

    def _follow_branch(self, parent: _OpenNode, texts: list[str]) -> _OpenNode | None:
        if not parent.pending_branches or parent.pending_branches[0][0] != texts:
            raise RuntimeError("CoMLRL no longer follows branches in the order that it scores them.")
        _, branch, action, step = parent.pending_branches.popleft()
        if not self._runner.should_continue(parent.episode, step):
            return None
        (episode,) = self._runner.apply_transitions([(action, step)])
        if episode is None:
            raise _make_unscored_error("A call of the transition failed")
        branch.child = len(self._trees[-1].nodes)
        return self._open_node(episode)

    def _get_prompt(self, episode: EpisodeState | None, role: str) -> str:
        prompt = self._runner.make_request(episode, role).prompt if episode else FINISHED_PROMPT
        return self._render_prompt(role, prompt)


def _make_unscored_error(cause: str) -> UserError:
    return UserError(
        f"{cause}. CoMLRL cannot leave a sample out, and a failure is never scored, so the run stops. "
        "Use backend=native, or raise the endpoint's retries."
    )
