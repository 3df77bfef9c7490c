"""How reward functions are bound, weighted and awaited."""

import asyncio
import sys
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

from marl_support.envs.custom import CustomEnv
from marl_support.errors import CallFailed, UserError

ROWS = [{"prompt": "tea", "answer": "a", "tags": ["x"]}]


def run_step(reward, *completions, rows=ROWS, **settings):
    roles = ["writer", "editor", "reader"][: len(completions)]
    env = CustomEnv(rows, reward=reward, roles=roles, **settings)
    return env.step(env.start(0, "train"), dict(zip(roles, completions, strict=True)))


def make_recorder(signature):
    """A function with `signature`, and the dictionary in which it stores its arguments."""
    received = {}
    namespace = {"received": received}
    exec(f"def reward({signature}):\n received.update(locals())\n return [1]", namespace)
    return namespace["reward"], received


@pytest.mark.parametrize(
    ("signature", "completions", "expected"),
    [
        ("completions, answer, **kwargs", "A", {"completions": ["A"], "answer": ["a"]}),
        ("answer, completions, prompts", "A", {"completions": ["A"], "answer": ["a"], "prompts": ["tea"]}),
        ("completions, answer, **kwargs", "AB", {"completions": ["A", "B"], "answer": ["a", "a"]}),
        ("prompts, completions", "AB", {"prompts": ["tea", "tea"], "completions": ["A", "B"]}),
        ("completions, **kwargs", "AB", {"completions": ["A", "B"]}),
        ("completions, *, answer", "AB", {"completions": ["A", "B"], "answer": ["a", "a"]}),
        ("editor, writer, answer", "AB", {"writer": ["A"], "editor": ["B"], "answer": ["a"]}),
        ("first, second, answer", "AB", {"first": ["A"], "second": ["B"], "answer": ["a"]}),
        ("first, second, /, *, batch_items", "AB", {"first": ["A"], "second": ["B"], "batch_items": ROWS}),
        ("first, second=None, third=None", "AB", {"first": ["A"], "second": ["B"], "third": None}),
        ("first, second, prompts", "AB", {"first": ["A"], "second": ["B"], "prompts": ["tea"]}),
        ("prompts, first, second", "AB", {"prompts": ["tea"], "first": ["A"], "second": ["B"]}),
        ("question, first, second", "AB", {"question": ["tea"], "first": ["A"], "second": ["B"]}),
        ("question, completions", "A", {"question": ["tea"], "completions": ["A"]}),
        ("completions, batch_items=None", "AB", {"completions": [["A"], ["B"]], "batch_items": ROWS}),
        ("first, *others, prompts", "ABC", {"first": ["A"], "others": (["B"], ["C"]), "prompts": ["tea"]}),
        ("answer", "A", {"answer": ["A"]}),
        ("answer, **kwargs", "A", {"answer": ["A"]}),
        ("draft, answer", "AB", {"draft": ["A"], "answer": ["B"]}),
    ],
)
def test_arguments_are_bound_by_name_or_by_position(signature, completions, expected):
    reward, received = make_recorder(signature)
    run_step(reward, *completions)
    assert {name: received[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("signature", "completions", "cause"),
    [
        ("completions, solution, **kwargs", "A", "'solution' is unknown"),
        ("completions, solution, **kwargs", "AB", "'solution' is unknown"),
        ("prompts, completions, solution", "AB", "'solution' is unknown"),
        ("first, second, *, solution", "AB", "'solution' is unknown"),
        ("first, second", "ABC", "each of the 3 roles"),
    ],
)
def test_signature_that_cannot_be_bound_is_rejected_before_any_call(signature, completions, cause):
    with pytest.raises(UserError, match=cause):
        CustomEnv(ROWS, reward=make_recorder(signature)[0], roles=list(completions))


def test_two_argument_reward_requires_roles():
    with pytest.raises(UserError, match=r"Set env\.roles"):
        CustomEnv(ROWS, reward=lambda first, second: [0])


def test_reward_receives_step_split_and_turn():
    reward, received = make_recorder("completions, step, split, turn, trainer_state")
    env = CustomEnv(ROWS, reward=reward, eval_dataset=ROWS)
    env.set_training_step(7)
    env.step(env.start(0, "test"), {"agent_0": "A"})
    assert (received["step"], received["split"], received["turn"]) == (7, "test", 0)
    assert received["trainer_state"].global_step == 7


def test_chat_rows_give_messages_as_in_trl():
    messages = [{"role": "user", "content": "tea"}]
    reward, received = make_recorder("prompts, completions, **kwargs")
    run_step(reward, "A", rows=[{"prompt": messages}])
    assert received["prompts"] == [messages]
    assert received["completions"] == [[{"role": "assistant", "content": "A"}]]


def count_characters(first, second, scale=1):
    return [scale * len(first[0] + second[0])]


@dataclass
class Constant:
    value: float

    def __call__(self, first, second):
        return np.array([self.value])


constant = Constant(3)


def test_weighted_terms_are_logged_under_their_names():
    rewards = [count_characters, partial(count_characters, scale=10), f"{__name__}.constant", Constant(1)]
    step = run_step(rewards, "a", "b", reward_weights=[1, 0.5, -1, 2])
    assert step.parts == {"count_characters": 2, "count_characters_2": 10, "constant": -3, "Constant": 2}
    assert step.reward == 11


def test_weights_can_be_pairs_or_a_mapping():
    assert run_step([(count_characters, 0.5), constant], "a", "b").reward == 4
    step = run_step({"size": count_characters, "bonus": constant}, "a", "b", reward_weights={"bonus": 2})
    assert step.parts == {"size": 2, "bonus": 6}


@pytest.mark.parametrize("weights", [[1, 2], {"other": 1}, ["heavy"], [float("nan")], 2])
def test_invalid_weights_are_rejected(weights):
    with pytest.raises(UserError, match=r"env\.reward_weights"):
        run_step(count_characters, "a", "b", reward_weights=weights)


def test_one_score_per_role_gives_their_mean_and_role_rewards():
    step = run_step([lambda completions, **_: list(map(len, completions)), constant], "a", "bbb")
    assert (step.reward, step.role_rewards) == (5, {"writer": 4, "editor": 6})


def test_sample_is_excluded_only_when_no_term_scores_it():
    assert run_step(lambda completions: [None], "a").excluded
    assert run_step(lambda completions: None, "a").excluded
    step = run_step({"skipped": lambda completions: [None], "kept": lambda completions: [2]}, "a")
    assert (step.excluded, step.parts) == (False, {"kept": 2})


def test_failed_call_excludes_sample():
    def fail(completions):
        raise CallFailed

    assert run_step([fail, lambda completions: [2]], "a").excluded


def test_async_rewards_of_a_batch_run_concurrently():
    barrier = asyncio.Barrier(6)

    async def wait_for_others(completions):
        await asyncio.wait_for(barrier.wait(), timeout=30)
        return [len(completions[0])]

    env = CustomEnv(ROWS, reward=[wait_for_others, lambda completions: wait_for_others(completions)])
    steps = env.step_batch([env.start(0, "train")] * 3, [{"agent_0": "a" * n} for n in (1, 2, 3)])
    assert [step.reward for step in steps] == [2, 4, 6]


def call_exit(completions):
    sys.exit(0)


async def call_exit_async(completions):
    sys.exit(0)


@pytest.mark.parametrize("reward", [call_exit, call_exit_async])
def test_exit_is_reported_with_function_and_row(reward):
    with pytest.raises(UserError, match=rf"{reward.__name__} called sys.exit.*env.dataset, row 1.*'a'"):
        run_step(reward, "a")


@pytest.mark.parametrize("returned", [[float("nan")], [1, 2], [], "1", {"reward": 1}])
def test_invalid_result_is_rejected(returned):
    with pytest.raises(UserError, match="one finite number"):
        run_step(lambda completions: returned, "a")


def test_success_is_set_on_the_last_turn():
    def matches(completions, answer):
        return [completions[0] == answer[0]]

    env = CustomEnv(ROWS, reward=lambda completions: [0], success=matches, num_turns=2)
    first = env.step(env.start(0, "train"), {"agent_0": "a"})
    assert env.defines_success and first.success is None
    assert [env.step(first.state, {"agent_0": text}).success for text in "ab"] == [True, False]
    with pytest.raises(UserError, match="True, False or None"):
        run_step(lambda completions: [0], "a", success=lambda completions: [0.3])


def get_fingerprint(reward, rows=ROWS, **settings):
    return CustomEnv(rows, reward=reward, roles=["a", "b"], **settings).get_fingerprint_data()


def test_fingerprint_depends_on_data_and_reward_but_not_on_formatters():
    fingerprints = [
        get_fingerprint(count_characters),
        get_fingerprint(count_characters, [{"prompt": "rain"}]),
        get_fingerprint(count_characters, reward_weights=[2]),
        get_fingerprint(partial(count_characters, scale=2)),
        get_fingerprint(partial(count_characters, scale=3)),
        get_fingerprint(Constant(1)),
        get_fingerprint(Constant(2)),
        get_fingerprint(lambda a, b: 1),
        get_fingerprint(lambda a, b: 2),
    ]
    assert len(set(map(str, fingerprints))) == len(fingerprints)
    assert get_fingerprint(f"{__name__}.count_characters", formatters=repr) == fingerprints[0]
    assert get_fingerprint(Constant(1)) == fingerprints[5]


def test_fingerprint_follows_helpers_and_constants():
    def compile_reward(limit, body):
        namespace = {"__name__": "task"}
        exec(f"LIMIT = {limit}\ndef helper(): return {body}\ndef reward(a, b): return helper()", namespace)
        return str(get_fingerprint(namespace["reward"]))

    variants = [(1, "LIMIT"), (1, "LIMIT"), (2, "LIMIT"), (1, "-LIMIT")]
    assert len({compile_reward(*variant) for variant in variants}) == 3
