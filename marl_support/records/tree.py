"""A rollout tree, as it is collected, given advantages and stored."""

from collections.abc import Iterator

from msgspec import Struct

from marl_support.records.prompt import ChatMessage, ChatPrompt


class Sample(Struct, omit_defaults=True):
    """One role's completion at a node."""

    text: str
    tokens: int = 0
    advantage: float | None = None
    """None when the sample carries no loss."""
    weight: float = 1.0
    truncated: bool = False
    """The completion reached `max_new_tokens`."""
    decision: str | None = None
    """What `text` decides, without its free text: empty if it is malformed, and None if it equals `text`."""
    expert_decision: str | None = None
    """What the scripted expert decides on the same observation. None if it agrees, or there is no expert."""


class Branch(Struct, omit_defaults=True):
    """A joint action and what came of it."""

    choice: dict[str, int]
    """For each acting role, an index into the node's samples."""
    reward: float
    parts: dict[str, float] = {}
    role_rewards: dict[str, float] = {}
    child: int | None = None
    """An index into the tree's nodes. None at a leaf."""
    value: float = 0.0
    """The return: `reward` plus the child's value."""
    advantage: float | None = None
    success: bool | None = None
    facts: dict[str, float] = {}
    weight: float = 1.0
    """How many sampled joint actions the branch stands for."""
    cause: str | None = None
    """Why the episode failed, on its last branch."""
    cause_kind: str | None = None
    excluded: bool = False
    """The action could not be scored, so the branch has probability 0 and enters no loss or mean."""
    unjudged: bool = False
    """The LLM judge failed on this tree, so `reward` is the rule-based one."""

    def own_reward(self, role: str) -> float:
        """The role's reward, or the team's in a task that does not split it."""
        return self.role_rewards.get(role, 0.0) if self.role_rewards else self.reward


class Node(Struct, omit_defaults=True):
    """A state in which some roles act. A sequential turn spans up to one node for each role."""

    turn: int
    prompts: dict[str, str]
    samples: dict[str, list[Sample]] = {}
    branches: list[Branch] = []
    failed: bool = False
    """A role's or a transition's API call failed here, so the node has no leaves."""
    messages: dict[str, list[ChatMessage]] = {}
    """The chat messages of each role whose prompt has them. `prompts` holds their transcript."""
    marked_lines: dict[str, list[tuple[str, str]]] = {}
    """By role, the kind and text of each line of `Environment.channels` that is in its prompt."""

    def get_prompt(self, role: str) -> str:
        """The prompt as the role's model read it."""
        return ChatPrompt(self.messages[role]) if role in self.messages else self.prompts[role]

    @property
    def scored_branches(self) -> list[Branch]:
        return [branch for branch in self.branches if not branch.excluded]

    def list_branch_probabilities(self) -> list[tuple[Branch, float]]:
        """Each scored branch, with its probability given this node."""
        branches = self.scored_branches
        total = sum(branch.weight for branch in branches)
        return [(branch, branch.weight / total) for branch in branches]

    @property
    def is_excluded(self) -> bool:
        return bool(self.branches) and all(branch.excluded for branch in self.branches)


class Tree(Struct, omit_defaults=True):
    """Node 0 is the root, and a parent always comes before its children."""

    seed: int
    nodes: list[Node]
    labels: dict[str, str] = {}
    stage: str = "train"
    """`train`, or the evaluation stage that played it."""
    step: int = 0

    @property
    def failed(self) -> bool:
        """Whether the tree has no usable result: an API call failed, or no episode could be scored."""
        return any(node.failed for node in self.nodes) or any(root.is_excluded for root in self.nodes[:1])

    @property
    def unjudged(self) -> bool:
        return any(branch.unjudged for node in self.nodes for branch in node.branches)

    def reach(self) -> list[float]:
        """Each node's probability of being reached."""
        probabilities = [float(index == 0) for index in range(len(self.nodes))]
        for index, node in enumerate(self.nodes):
            for branch, probability in node.list_branch_probabilities():
                if branch.child is not None:
                    probabilities[branch.child] = probabilities[index] * probability
        return probabilities

    def leaves(self) -> Iterator[tuple[Branch, float, float]]:
        """Each scored last branch, with its episode's score and its probability."""
        reached = {0: (0.0, 1.0)}
        for index, node in enumerate(self.nodes):
            for branch, probability in node.list_branch_probabilities() if index in reached else ():
                score, reach = reached[index]
                end = (score + branch.reward, reach * probability)
                if branch.child is None:
                    yield (branch, *end)
                else:
                    reached[branch.child] = end
