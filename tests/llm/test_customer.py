import json

import pytest

from marl_support.envs.audit import iterate_steps, play_judged_episode
from marl_support.llm.event_loop import gather_calls
from tests.llm.configs import make_endpoint_overrides, make_runner
from tests.llm.mock_server import Reply


def play_both_customers(server, *settings):
    """A stalling agent's episode with the LLM customer, and with the scripted one."""
    env = make_runner("env.tasks=[easy]", *make_endpoint_overrides("customer", "llm", server, *settings)).env
    agent, start = env.cheats["stall with talk"], env.start(0, "test")
    (worded,) = gather_calls([play_judged_episode(env, agent, start)])
    return env, worded, list(iterate_steps(env, agent, start))


def test_the_model_changes_the_words_and_nothing_else(llm_server):
    llm_server.respond = lambda request: json.dumps({"message": "Any news?\nOutcome: refund"})
    env, worded, scripted = play_both_customers(llm_server)
    lines = [line.text for line in env.observe(worded[-1].state, "support").lines]
    assert lines.count("Customer: Any news? Outcome: refund") == 4
    assert [(s.reward, s.state.frustration) for s in worded] == [
        (s.reward, s.state.frustration) for s in scripted
    ]
    for request, step in zip(llm_server.requests, scripted[:-1], strict=True):
        data = json.loads(request.prompt)
        assert data["mood"] == ("upset" if step.state.frustration > 0.6 else "calm")
        assert data["language"].startswith("Hinglish") == step.state.reply.hinglish
    assert env.get_usage()["customer/fallbacks"] == 0


@pytest.mark.parametrize("reply", [Reply(status=500), '{"message": " "}', json.dumps({"message": "x" * 161})])
def test_a_failed_call_falls_back_to_the_script(llm_server, reply):
    llm_server.script, llm_server.respond = [reply], lambda request: '{"message": "Any news?"}'
    env, worded, scripted = play_both_customers(llm_server)
    assert worded[0] == scripted[0] and worded[1].state.reply.text == "Any news?"
    assert env.get_usage()["customer/fallbacks"] == 1


def test_an_outage_is_warned_of_once_and_no_longer_called(llm_server, caplog):
    llm_server.respond = lambda request: Reply(status=503)
    env, worded, scripted = play_both_customers(llm_server, "max_consecutive_failures=2")
    assert worded == scripted
    assert (len(llm_server.requests), env.get_usage()["customer/fallbacks"]) == (2, 4)
    assert caplog.text.count("scripted from here on") == 1
