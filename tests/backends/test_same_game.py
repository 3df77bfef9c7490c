"""The backends play the native engine's game: the same responses get the same rewards and prompts."""

import random
from statistics import fmean
from types import SimpleNamespace

import pytest
import torch
from comlrl.trainers.reinforce import magrpo
from transformers import AutoModelForCausalLM, AutoTokenizer

from marl_support.backends import comlrl_trainer, common, trl_wrapper
from marl_support.backends.comlrl_wrapper import FINISHED_PROMPT, ComlrlWrapper
from marl_support.backends.trl_trainer import list_group_rewards
from marl_support.engine.sampling import Generation
from marl_support.engine.tokenization import Tokenization
from marl_support.envs.support import SupportEnv
from marl_support.evaluation.episodes import compute_outcome, run_episodes
from marl_support.policies.base import Policy, make_scripted_team
from marl_support.records.run import RunFolder
from marl_support.records.tree import Branch, Node, Tree
from marl_support.rollout.branching import BranchingConfig
from marl_support.rollout.collector import collect_rollouts
from marl_support.rollout.env_runner import EnvRunner

LINES = {
    "support": ["order", "close refund: Sorry about that, all done.", "close deny"],
    "supervisor": ["approve", "approve", "pass", "feedback fraud"],
    "manager": ["pass", "return wait", "grant"],
}


def get_responses(role, prompt, count):
    return random.Random(prompt).sample(LINES[role], count)


class StubPolicy(Policy):
    def __init__(self, roles):
        self.roles = roles

    def generate(self, requests):
        return [
            list(
                map(
                    Generation,
                    get_responses(each.role, self.roles[each.role].render_prompt(each.prompt), each.count),
                )
            )
            for each in requests
        ]


@pytest.fixture
def stubs(monkeypatch):
    """Makes CoMLRL's models return `get_responses`, and records every prompt that it gives them."""
    recorded = SimpleNamespace(roles={}, prompts=[])

    class StubRole(common.StockRole):
        def __init__(self, role, *arguments):
            super().__init__(role, *arguments)
            recorded.roles[role] = self
            self.model.generate = self.generate

        def generate(self, input_ids, num_return_sequences, return_dict_in_generate=False, **_):
            prompt = self.tokenizer.decode(input_ids[0])
            recorded.prompts.append((self.role, prompt))
            texts = [
                t + self.tokenizer.eos_token for t in get_responses(self.role, prompt, num_return_sequences)
            ]
            ids = self.tokenizer(texts, padding=True, padding_side="right", return_tensors="pt").input_ids
            sequences = torch.cat([input_ids.expand(len(texts), -1), ids], dim=1)
            return SimpleNamespace(sequences=sequences) if return_dict_in_generate else sequences

    def make_wrapper(runner, branching, render_prompt):
        recorded.runner, recorded.branching = runner, branching
        return ComlrlWrapper(runner, branching, render_prompt)

    monkeypatch.setattr(comlrl_trainer, "StockRole", StubRole)
    monkeypatch.setattr(comlrl_trainer, "ComlrlWrapper", make_wrapper)
    return recorded


def walk_depth_first(tree, index=0):
    node = tree.nodes[index]
    yield node
    for branch in node.branches:
        if branch.child:
            yield from walk_depth_first(tree, branch.child)


def describe_tree(tree):
    return [
        (
            node.prompts,
            node.marked_lines,
            {role: [s.text for s in own] for role, own in node.samples.items()},
            [(b.choice, b.reward, b.value, b.success) for b in node.branches],
        )
        for node in walk_depth_first(tree)
    ]


@pytest.mark.parametrize(
    "settings",
    [
        ("num_generations=2", "num_turns=4"),
        ("joint_mode=cross", "num_turns=2", "external.mode=level_feedback"),
        ("algorithm=maac", "num_turns=4", "rollout_buffer_size=8", "external.mode=plain"),
        ("algorithm=iac", "num_turns=4", "rollout_buffer_size=8"),
    ],
)
def test_comlrl_and_the_native_engine_agree(train, stubs, monkeypatch, settings):
    buffered, node_sample = [], magrpo.NodeSample
    monkeypatch.setattr(magrpo, "NodeSample", lambda **kw: buffered.append(kw) or node_sample(**kw))
    run = train("backend=comlrl", "steps=1", "kl_coef=0", "eval.episodes=0", *settings)
    walked = list(run.trees("train"))
    team = dict.fromkeys(LINES, StubPolicy(stubs.roles))
    native = [
        each.tree
        for each in collect_rollouts(stubs.runner, team, [t.seed for t in walked], "train", stubs.branching)
    ]

    assert list(map(describe_tree, walked)) == list(map(describe_tree, native))
    nodes = [node for tree in native for node in walk_depth_first(tree)]
    assert len({branch.reward for node in nodes for branch in node.branches}) > 1
    expected = [
        (role, stubs.roles[role].render_prompt(p)) for node in nodes for role, p in node.prompts.items()
    ]
    assert [(role, prompt) for role, prompt in stubs.prompts if FINISHED_PROMPT not in prompt] == expected
    if buffered:  # The returns that CoMLRL's own recursion found for the root.
        root = next(sample for sample in buffered if sample["turn_idx"] == 0)
        assert root["node_mean_return"] == pytest.approx(fmean(b.value for b in native[0].nodes[0].branches))


def test_a_branch_that_has_ended_earns_nothing_more():
    wrapper = ComlrlWrapper(
        EnvRunner(SupportEnv(tasks=["easy"])), BranchingConfig(), lambda role, prompt: prompt
    )
    item = {"seed": 0, "progress": 1.0}
    assert wrapper.compute_reward(["close refund"], batch_items=[item]) == [-0.25]
    assert wrapper.apply_transition(["close refund"], [["close refund"]]) == [FINISHED_PROMPT]
    assert wrapper.compute_reward(["nonsense"], batch_items=[item]) == [0.0]


def test_a_change_in_comlrls_call_order_is_an_error():
    wrapper = ComlrlWrapper(
        EnvRunner(SupportEnv(tasks=["easy"])), BranchingConfig(generations=2), lambda role, prompt: prompt
    )
    items = [{"seed": 0, "progress": 1.0}]
    for text in ("order", "profile"):
        wrapper.compute_reward([text], batch_items=items)
    with pytest.raises(RuntimeError, match="order"):
        wrapper.apply_transition(["profile"], [["profile"]])


def test_padding_avoids_a_token_that_the_chat_template_uses(tiny_run):
    base = RunFolder(tiny_run).base
    tokenizer = AutoTokenizer.from_pretrained(base)
    tokenizer.pad_token = tokenizer.eos_token
    tokenizer.chat_template = "{{ messages[0].content }}{{ eos_token }}"  # As in SmolLM2.
    tokenization = Tokenization(tokenizer, AutoModelForCausalLM.from_pretrained(base), chat=True)
    (prompt,) = tokenization.encode_prompts(["Hello"])
    assert tokenizer.pad_token_id in prompt and common.choose_pad_token(tokenization) not in prompt


@pytest.mark.parametrize("order", ["sequential", "simultaneous"])
@pytest.mark.parametrize("role", ["support", "manager"])
def test_trl_scores_an_action_by_the_rest_of_its_episode(order, role):
    runner = EnvRunner(SupportEnv(turn_order=order, tasks=["hierarchy_hard"]))
    team = make_scripted_team(runner.env, "expert")
    for decision in trl_wrapper.sample_decisions(runner, team, role, range(4), "key", 1.0):
        (episode,) = run_episodes(runner, team, [decision.episode.seed], "train")
        correct = next(
            n.samples[role][0].text for n in episode.nodes if n.prompts.get(role) == decision.prompt
        )
        (tree,) = trl_wrapper.complete_episodes(runner, team, role, [(decision, ["???", correct])], "key")
        wasted, best = (branch.value for branch in tree.nodes[0].branches)
        assert best == pytest.approx(compute_outcome(episode)[1])
        # If another role ends the episode in the same turn, this role's action may have no effect.
        may_be_ignored = order == "simultaneous" and tree.nodes[0].branches[0].child is None
        assert wasted <= best if may_be_ignored else wasted < best
        assert compute_outcome(tree)[1] == pytest.approx((wasted + best) / 2)


def test_trl_gives_an_unscored_completion_no_advantage():
    branches = [Branch({}, 0.0, value=1.0), Branch({}, 0.0, excluded=True), Branch({}, 0.0, value=3.0)]
    assert list_group_rewards(Tree(0, [Node(0, {}, branches=branches)]), 3) == [1, 2, 3]
