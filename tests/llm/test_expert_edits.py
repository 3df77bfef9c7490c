import itertools
import json

import pytest

from marl_support.errors import UserError
from marl_support.rollout.env_runner import JointAction
from tests.llm.configs import make_runner
from tests.llm.mock_server import Reply


def make_coached_runner(server, *overrides):
    endpoint = (f"external.expert.base_url={server.url}", "+external.expert.retries=0")
    return make_runner("external.mode=expert_edits", "external.expert_model=coach", *endpoint, *overrides)


def iterate_turns(runner):
    """Where each turn of a stalling team's episode starts."""
    env, episode = runner.env, runner.reset(0, "test")
    yield episode
    while episode:
        player = env.cheats["stall with talk"]
        joint_action = JointAction(
            episode, {role: player(env.observe(episode.state, role)) for role in env.movers(episode.state)}
        )
        (step,) = runner.step_batch([joint_action])
        if not runner.should_continue(episode, step):
            return
        (episode,) = runner.apply_transitions([(joint_action, step)])
        if step.turn_over:
            yield episode


@pytest.mark.parametrize("order", ["sequential", "simultaneous"])
def test_edits_are_added_to_prompts_that_only_grow(llm_server, order):
    numbers = itertools.count()
    llm_server.respond = lambda request: json.dumps({"edit": f"Look it up.\nTip {next(numbers)}."})
    runner = make_coached_runner(llm_server, f"turn_order={order}", "num_turns=4")
    turns = list(iterate_turns(runner))
    assert len(turns) == 4
    for before, after in itertools.pairwise(turns):
        assert all(new.startswith(old) for old, new in zip(before.prompts, after.prompts, strict=True))
    support, _, manager = turns[-1].prompts
    assert support.count("\nExpert edit: Look it up. Tip") == 3 and "Expert edit" not in manager
    unedited = [line for line in support.split("\n") if not line.startswith("Expert edit")]
    assert unedited == runner.env.format_prompt(turns[-1].state, "support", None).split("\n")
    assert {request.body["model"] for request in llm_server.requests} == {"coach"}
    assert runner.env.get_usage()["external.expert/calls"] == len(llm_server.requests)


def test_the_expert_sees_only_the_view_of_the_role_that_it_coaches(llm_server):
    llm_server.respond = lambda request: '{"edit": "Look it up."}'
    list(iterate_turns(make_coached_runner(llm_server, "num_turns=2")))
    views = [json.loads(request.prompt) for request in llm_server.requests]
    assert all("first match wins" in view["rules"] for view in views)
    assert {view["last_answer"][:5]: "Risk:" in view["knows"] for view in views} == {
        "reply": False,
        "appro": True,
    }


def test_a_failed_call_loses_the_branch(llm_server):
    llm_server.respond = lambda request: Reply(status=500)
    assert list(iterate_turns(make_coached_runner(llm_server, "env.tasks=[easy]")))[1:] == [None]


def test_a_missing_model_is_named():
    with pytest.raises(UserError, match=r"external\.expert_model"):
        list(iterate_turns(make_runner("external.mode=expert_edits")))
