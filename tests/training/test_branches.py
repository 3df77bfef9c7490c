"""What reaches a branch's next-turn prompts, read back from stored trees."""

import json

import pytest

from marl_support.engine.sampling import Generation
from marl_support.envs.custom import CustomEnv
from marl_support.envs.support import SupportEnv
from marl_support.evaluation.episodes import compute_result, run_episodes
from marl_support.policies.base import Policy, make_scripted_team
from marl_support.records.run import RunFolder
from marl_support.rollout.branching import BranchingConfig
from marl_support.rollout.collector import collect_rollouts
from marl_support.rollout.env_runner import EnvRunner

DRAFT = "close refund: Your refund is coming."
SUPPORT_ACTIONS = {
    "support": [DRAFT, "order"],
    "supervisor": ["feedback fraud", "escalate"],
    "manager": ["return deny", "return unchecked"],
}


class FixedPolicy(Policy):
    """Its samples for a role are the first of `actions[role]`."""

    def __init__(self, actions):
        self.actions = actions

    def generate(self, requests):
        return [[Generation(text) for text in self.actions[each.role][: each.count]] for each in requests]


def collect_tree(runner, actions, branching):
    team = dict.fromkeys(actions, FixedPolicy(actions))
    (rollout,) = collect_rollouts(runner, team, [0], "train", branching)
    return rollout.tree


def store_support_tree(tmp_path, branching, **settings):
    env = SupportEnv(tasks=["hierarchy_hard"], drift_kinds=["portal_down"], drift_chance=1, **settings)
    tree = collect_tree(EnvRunner(env, num_turns=2), SUPPORT_ACTIONS, branching)
    RunFolder(tmp_path).write_trees("train", 1, [tree])
    (stored,) = RunFolder(tmp_path).trees("train")
    return stored


def map_support_nodes(tree, index=0, actions=()):
    """Each node at which support acts, by the actions that led to it."""
    node = tree.nodes[index]
    nodes = {actions: node} if "support" in node.prompts else {}
    for branch in node.branches:
        if branch.child:
            texts = (node.samples[role][sample].text for role, sample in branch.choice.items())
            nodes |= map_support_nodes(tree, branch.child, (*actions, *texts))
    return nodes


def get_channel_text(node, channel):
    lines = [text for kind, text in node.marked_lines.get("support", ()) if kind == channel]
    assert all(line in node.prompts["support"] for line in lines)
    return "\n".join(lines)


def test_feedback_directives_and_drift_reach_only_their_own_branch(tmp_path):
    nodes = map_support_nodes(store_support_tree(tmp_path, BranchingConfig(2, cross=True, greedy=False)))
    root, after_lookup, after_feedback = nodes[()], nodes["order",], nodes[DRAFT, "feedback fraud"]
    directed, returned = (nodes[DRAFT, "escalate", action] for action in SUPPORT_ACTIONS["manager"])
    feedback, directive = (
        get_channel_text(after_feedback, "feedback"),
        get_channel_text(directed, "directive"),
    )
    assert "fraud" in feedback and "deny" in directive
    assert not any(feedback in node.prompts["support"] for node in (directed, returned, after_lookup))
    assert not any(directive in node.prompts["support"] for node in (after_feedback, returned, after_lookup))
    assert get_channel_text(after_lookup, "drift") and not get_channel_text(root, "drift")
    assert all(node.prompts["support"].startswith(root.prompts["support"]) for node in nodes.values())


def test_drift_is_deferred_while_a_draft_is_under_review(tmp_path):
    tree = store_support_tree(tmp_path, BranchingConfig(2, greedy=False), turn_order="simultaneous")
    after_draft, after_lookup = (tree.nodes[branch.child] for branch in tree.nodes[0].branches)
    assert get_channel_text(after_lookup, "drift") and not get_channel_text(after_draft, "drift")


def format_upper_case(item):
    return item["prompt"].upper()


def score_positional(first, second, *, batch_items):
    return [int(first[0]) + 10 * int(second[0]) + batch_items[0]["bonus"]]


def score_with_prompts(prompts, first, second):
    return [int(first[0]) + 10 * int(second[0]) + 100 * (prompts == ["GO"])]


def score_nested_list(completions, batch_items=None):
    return int(completions[0][0]) + 10 * int(completions[1][0]) + batch_items[0]["bonus"]


def echo_history(
    prompt, agent_completions, num_agents, prompt_history_per_agent=None, response_history_per_agent=None
):
    return [
        f"{prompt} {prompt_history_per_agent[i][0]} {response_history_per_agent[i]} x"
        for i in range(num_agents)
    ]


@pytest.mark.parametrize("reward", ["score_positional", "score_with_prompts", "score_nested_list"])
@pytest.mark.parametrize(("passthrough", "expected"), [(True, "go GO ['1'] x"), (False, "GO GO ['1'] X")])
def test_functions_written_for_comlrl_run_unchanged(reward, passthrough, expected, tmp_path):
    (dataset := tmp_path / "data.jsonl").write_text(json.dumps({"prompt": "go", "bonus": 100}))
    env = CustomEnv(dataset, [f"{__name__}.format_upper_case"] * 2, f"{__name__}.{reward}", num_turns=2)
    runner = EnvRunner(env, {"mode": f"{__name__}.echo_history"}, passthrough)
    tree = collect_tree(runner, dict.fromkeys(env.roles, "01"), BranchingConfig(2, cross=True))
    branches = tree.nodes[0].branches
    assert [branch.reward for branch in branches] == [100, 110, 101, 111]
    assert tree.nodes[branches[1].child].prompts["agent_1"] == expected


def test_success_is_zero_when_every_episode_is_truncated():
    runner = EnvRunner(SupportEnv(), num_turns=1)
    trees = list(run_episodes(runner, make_scripted_team(runner.env, "expert"), range(3), "test"))
    assert compute_result(trees).success == 0
