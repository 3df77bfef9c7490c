"""The warm start's loss and data, and nano's pre-training."""

import json
from collections import Counter
from unittest import mock

import numpy as np
import pytest
import torch
from transformers import LlamaForCausalLM

from marl_support.engine.settings import NanoSettings, PolicySettings
from marl_support.engine.trie import get_common_prefix_length
from marl_support.envs.custom import CustomEnv
from marl_support.envs.support import SupportEnv
from marl_support.envs.support.players import SLIP_RATE
from marl_support.evaluation.episodes import run_episodes
from marl_support.policies.base import make_scripted_team
from marl_support.records.prompt import ChatPrompt
from marl_support.rollout.env_runner import EnvRunner
from marl_support.training import nano, sft
from marl_support.training.conversations import read_conversations, write_conversations
from marl_support.training.settings import WarmStartSettings
from marl_support.training.warm_start import ExampleSource
from tests.engine import models
from tests.training import game


def test_more_draws_follow_the_teachers_distribution_and_leave_its_episodes_unchanged():
    runner = EnvRunner(SupportEnv(tasks=["hierarchy_easy"]))
    single, multiple = (sft.collect_demonstrations(runner, "novice", range(40), draws) for draws in (1, 40))
    assert [example._replace(completions=example.completions[:1]) for example in multiple] == single
    reviews = [e.completions for e in multiple if e.role == "supervisor" and len(set(e.completions)) > 1]
    counts = Counter(completion for completions in reviews for completion in completions)
    assert counts["approve"] / counts.total() == pytest.approx(SLIP_RATE, abs=0.06)


def test_the_loss_of_several_draws_is_the_mean_of_their_own():
    policy, completions = models.make_policy(models.make_base_model(), 30), ["yes", "no", "yes"]
    joint_loss = sft.accumulate_gradients(
        policy, "support", [sft.SFTExample("support", "the order", completions)], 1
    )
    separate = [sft.SFTExample("support", "the order", [completion]) for completion in completions]
    assert joint_loss == pytest.approx(sft.accumulate_gradients(policy, "support", separate, 3), rel=1e-5)


def test_a_further_draw_is_imitated_for_a_few_tokens_after_it_diverges():
    policy = models.make_policy(models.make_base_model(), 30)
    first, other = "close deny: sorry about that", "close wait: thanks for asking, it needs more time"
    with mock.patch.object(sft.scoring, "backward") as backward:
        sft.accumulate_gradients(
            policy, "support", [sft.SFTExample("support", "the order", [first, other])], 1
        )
    first_tokens, other_tokens = policy.tokenization.encode_completions([first, other])
    shared_count = get_common_prefix_length(np.array(first_tokens), np.array(other_tokens))
    assert [target.tokens for target in backward.call_args.args[3]] == [
        first_tokens,
        other_tokens[: shared_count + sft.ALTERNATIVE_TOKENS],
    ]


def test_a_role_that_seldom_acts_gets_as_many_episodes_as_the_others():
    settings, roles = WarmStartSettings(episodes=8), ["support", "manager"]
    examples = ExampleSource(settings, EnvRunner(SupportEnv()), roles, 0, None).get_examples(0)
    for role in roles:
        assert sum("\nYou: " not in example.prompt for example in examples[role]) == 8


def test_each_of_nanos_first_heads_starts_by_reading_one_position_further_back():
    model = LlamaForCausalLM(nano.build_model_config(NanoSettings(), 300))
    nano.initialize_offset_attention(model)
    model.set_attn_implementation("eager")
    first, *_ = model(torch.arange(200)[None], output_attentions=True).attentions
    assert first[0, :, -1].argmax(-1).tolist() == [198, 197, 196, 195]


def make_row(role, completion, prompt="Word 1:"):
    messages = [{"role": "user", "content": prompt}, {"role": "assistant", "content": completion}]
    return {"role": role, "messages": messages}


def write_rows(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return str(path)


def test_custom_task_learns_from_logged_conversations(tmp_path):
    rows = [
        make_row(role, text, row["prompt"])
        for row in game.ROWS
        for role, text in [("first", "a"), ("second", "b")]
    ]
    warm_start = {"dataset": write_rows(tmp_path / "log.jsonl", rows), "learning_rate": 0.03}
    run = game.train_pair(tmp_path / "run", warm_start=warm_start, steps=0, **{"lora.rank": 8})
    losses = [row["warm_start/first/loss"] for row in game.list_rows(run, "warm_start")]
    assert len(losses) == 110 and losses[-1] < losses[0] / 2
    for tree in run.trees("warm_start"):
        assert [samples[0].text[0] for samples in tree.nodes[0].samples.values()] == ["a", "b"]

    write_rows(tmp_path / "log.jsonl", rows[1:])
    error = game.get_training_error(run.path, warm_start=warm_start, resume=True, **{"lora.rank": 8})
    assert "warm_start.dataset has changed" in error


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (make_row("third", "a"), "the role 'third' is not one of first, second"),
        ({"messages": make_row("first", "a")["messages"]}, "needs a `role`"),
        ({"role": "first"}, "no `messages`"),
        ({"role": "first", "messages": [{"role": "user"}]}, "not a list of chat messages"),
        ({"role": "first", "messages": [{"role": "user", "content": "a"}]}, "no assistant message"),
        (make_row("first", " "), "is empty"),
        (make_row("first", "a", "word " * 9000), "too long"),
    ],
)
def test_invalid_row_is_named_before_training(row, message, tmp_path):
    dataset = write_rows(tmp_path / "log.jsonl", [make_row("first", "a"), row])
    error = game.get_training_error(tmp_path / "run", warm_start={"dataset": dataset})
    assert "log.jsonl, line 2" in error and message in error
    assert not (tmp_path / "run" / "config.yaml").exists()


def test_written_episodes_are_read_back_as_the_teachers_examples(tmp_path):
    runner, path = EnvRunner(SupportEnv()), tmp_path / "log.jsonl"
    trees = list(run_episodes(runner, make_scripted_team(runner.env, "novice"), range(12), "train"))
    row_count = write_conversations(trees, path)
    examples = [one for row in read_conversations(path, runner, runner.env.roles) for one in row.examples]
    assert examples == sft.collect_demonstrations(runner, "novice", range(12)) and len(examples) == row_count

    successful = [tree for tree in trees if next(tree.leaves())[0].success]
    assert 0 < write_conversations(trees, path, True) == write_conversations(successful, path) < row_count


def test_chat_task_keeps_its_system_message_and_text_task_drops_it():
    messages = [{"role": "system", "content": "Be brief."}, *make_row("agent", "a")["messages"]]
    messages += [{"role": "user", "content": "Again."}, {"role": "assistant", "content": "b", "weight": 0}]
    for prompt, expected in [(messages[:2], ChatPrompt(messages[:2])), ("Word 1:", "Word 1:")]:
        env = CustomEnv([{"prompt": prompt}], reward=lambda completions: [0.0], roles=["agent"])
        (conversation,) = read_conversations([{"messages": messages}], EnvRunner(env), env.roles)
        (example,) = conversation.examples
        assert example == ("agent", expected, ["a"]) and type(example.prompt) is type(expected)


def test_each_nano_seed_has_its_own_model():
    tiny = {"width": 32, "layers": 1, "vocabulary": 300, "steps": 1, "examples": 1}
    directories = [
        nano.get_cached_model(PolicySettings(nano=tiny | {"seed": seed}), SupportEnv()) for seed in (0, 1, 0)
    ]
    first, second, repeated = ((directory / "model.safetensors").read_bytes() for directory in directories)
    assert first == repeated != second
