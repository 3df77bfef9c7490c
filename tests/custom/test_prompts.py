"""The prompts that the roles of `env=custom` receive on each turn."""

import pytest

from marl_support.engine.sampling import Generation
from marl_support.envs.custom import CustomEnv
from marl_support.errors import UserError
from marl_support.policies.base import Policy
from marl_support.rollout.collector import collect_rollouts
from marl_support.rollout.env_runner import EnvRunner

SYSTEM = {"role": "system", "content": "Be brief."}
USER = {"role": "user", "content": "tea"}


class RecordingPolicy(Policy):
    """Its nth completion is `c{n}`."""

    def __init__(self):
        self.requests = []

    def generate(self, requests):
        start = len(self.requests)
        self.requests += requests
        return [[Generation(f"c{index}")] for index in range(start, len(self.requests))]


def collect_requests(prompt, mode="plain", seeds=(0,), reward=lambda *completions: [1], **settings):
    env, policy = CustomEnv([{"prompt": prompt, "tags": []}], reward=reward, **settings), RecordingPolicy()
    collect_rollouts(EnvRunner(env, {"mode": mode}), dict.fromkeys(env.roles, policy), seeds, "train")
    return policy.requests


def edit_row_in_transition(state, observations):
    state.item["tags"].append("transition")
    observations[0].data["tags"].append("observation")
    return ["next"]


def test_every_function_gets_its_own_copy_of_the_row():
    def edit_row(item):
        item["tags"].append("formatter")
        return " ".join(item["tags"])

    def edit_columns(completions, tags, batch_items):
        tags[0].append("column")
        batch_items[0]["tags"].append("item")
        return [0]

    mode = f"{__name__}.edit_row_in_transition"
    requests = collect_requests("tea", mode, (0, 1), edit_columns, formatters=[edit_row], num_turns=2)
    assert [request.prompt for request in requests] == ["formatter"] * 4


def test_chat_formatter_is_applied_on_every_turn():
    def format_chat(item):
        return [SYSTEM, {"role": "user", "content": item["prompt"]}]

    first, second = collect_requests("tea", formatters=[format_chat], num_turns=2)
    assert first.prompt.messages == [SYSTEM, USER]
    assert second.prompt.messages[0] == SYSTEM and "c0" in second.prompt.messages[1]["content"]


@pytest.mark.parametrize(
    ("mode", "request_text"), [("plain", "Revise your answer if needed."), ("hierarchy", "Answer again.")]
)
def test_chat_row_continues_as_a_conversation(mode, request_text):
    *_, third = collect_requests([SYSTEM, USER], mode, num_turns=3)
    follow_up = {"role": "user", "content": request_text}
    first, second = ({"role": "assistant", "content": text} for text in ("c0", "c1"))
    assert third.prompt.messages == [SYSTEM, USER, first, follow_up, second, follow_up]


def replace_prompt(agent_completions):
    return [f"Shorten: {agent_completions[0]}"]


def test_text_from_a_transition_keeps_the_system_message():
    _, second = collect_requests([SYSTEM, USER], f"{__name__}.replace_prompt", num_turns=2)
    assert second.prompt.messages == [SYSTEM, {"role": "user", "content": "Shorten: c0"}]


def test_sequential_roles_read_each_other_and_the_reward_sees_their_prompts():
    calls = []

    def reward(prompts, completions):
        calls.append((prompts, completions))
        return [1]

    settings = {"roles": ["writer", "editor"], "turn_order": "sequential", "num_turns": 2}
    prompts = [request.prompt for request in collect_requests("tea", "hierarchy", reward=reward, **settings)]
    assert prompts == [
        "tea",
        "tea\nwriter: c0",
        "tea\nYour answer: c0\neditor: c1",
        "tea\nwriter: c0\nYour answer: c1\nwriter: c2",
    ]
    assert calls == [(prompts[:2], ["c0", "c1"]), (prompts[2:], ["c2", "c3"])]


def test_simultaneous_roles_do_not_read_each_other():
    requests = collect_requests("tea", "hierarchy", roles=["writer", "editor"], num_turns=2)
    assert [request.prompt for request in requests[1:3]] == ["tea", "tea\nYour answer: c0"]


def test_stop_strings_reach_the_policy():
    assert collect_requests("tea", stop_strings="\n")[0].stop_strings == ("\n",)


@pytest.mark.parametrize(
    ("prompt", "settings", "cause"),
    [
        (None, {}, "row 1: the prompt column must hold"),
        ([{"role": "user"}], {}, "row 1: the prompt column must hold"),
        ("tea", {"formatters": [lambda item: 3]}, "returned 3.*row 1"),
        ("tea", {"formatters": [lambda item: item["topic"]]}, r"KeyError\('topic'\).*row 1"),
        ("tea", {"formatters": [str], "roles": ["a", "b"]}, "env.roles needs 1"),
        ("tea", {"formatters": {"c": str}, "roles": ["a"]}, "env.formatters.c"),
        ("tea", {"stop_strings": [""]}, "env.stop_strings"),
        ("tea", {"turn_order": "random"}, "turn_order=random"),
    ],
)
def test_invalid_prompt_or_setting_is_named(prompt, settings, cause):
    with pytest.raises(UserError, match=cause):
        collect_requests(prompt, **settings)
