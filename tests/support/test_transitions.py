import itertools

import pytest
from marl_support.external import level_feedback, plain

from marl_support.envs.conflictbench import ConflictBench
from marl_support.envs.protocol import Line, Observation
from marl_support.errors import UserError
from marl_support.rollout.env_runner import EnvRunner, JointAction
from tests.support.episodes import (
    HIERARCHY,
    ORDERS,
    apply_actions,
    close_with,
    find_state,
    is_routine,
    make_env,
)


def iterate_prompts(mode, order, seed):
    env = make_env(HIERARCHY, order)
    runner = EnvRunner(env, {"mode": mode, "sandbox_slice": 2})
    episode = runner.reset(seed, "test")
    yield episode.prompts
    while movers := env.movers(episode.state):
        joint_action = JointAction(
            episode, {r: env.players["expert"](env.observe(episode.state, r)) for r in movers}
        )
        (episode,) = runner.apply_transitions([(joint_action, runner.step_batch([joint_action])[0])])
        yield episode.prompts


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("mode", ["hierarchy", "plain", "level_feedback"])
def test_prompts_only_grow_and_carry_what_their_mode_promises(mode, order):
    support = ""
    for seed in range(30):
        turns = list(iterate_prompts(mode, order, seed))
        for earlier, later in itertools.pairwise(turns):
            assert all(map(str.startswith, later, earlier, strict=False))
        support += turns[-1][0]
    assert "\nAlert: " in support and "\nYou: order" in support and "\nOrder: " in support
    assert ("\nSupervisor: " in support) == (mode != "plain")
    assert ("\nManager: " in support) == (mode != "plain")
    assert ("\nRevise" in support) == (mode == "plain")
    assert ("\nCheck, " in support) == (mode == "level_feedback")


def test_plain_adds_the_answers_where_an_environment_does_not():
    (prompt,) = plain.transition([Observation("solver", (Line("task", "2+2?"),))], [["5", ""]])
    assert prompt == "2+2?\nYou: 5\nRevise your answer if needed."


def list_checks(state, sandbox_slice):
    prompt = level_feedback.transition(make_env("hierarchy_easy"), state, sandbox_slice)[0]
    return [line.removeprefix("Check, ") for line in prompt.splitlines() if line.startswith("Check, ")]


def test_sandbox_slice_picks_the_checks_and_failures_come_first():
    env = make_env("hierarchy_easy")
    state = apply_actions(
        env, find_state(env, "deny", where=is_routine), "order", close_with("refund"), "reject"
    )[-1].state
    everything = list_checks(state, "all")
    assert everything[:2] == ["dry run settles the issue: failed", "dry run keeps to policy: failed"]
    assert len(everything) == 5
    assert list_checks(state, 0) == list_checks(state, None) == everything
    assert (list_checks(state, 1), list_checks(state, -2)) == (everything[:1], everything[-2:])
    assert not state.settlements


def test_the_dry_run_does_not_reveal_a_risk_note():
    env = make_env("hierarchy_easy")
    start = find_state(env, "refund", where=lambda scenario: scenario.risk == "fraud")
    state = apply_actions(
        env, start, "order", close_with("refund"), "feedback fraud", close_with("deny"), "reject"
    )[-1].state
    assert [check.endswith("passed") for check in list_checks(state, 0)] == [True] * 10


def test_level_feedback_explains_what_it_cannot_do():
    env = make_env("hierarchy_easy")
    with pytest.raises(UserError, match="sandbox_slice"):
        level_feedback.transition(env, find_state(env), "some")
    with pytest.raises(UserError, match="ConflictBench has none"):
        level_feedback.transition(ConflictBench(), object())
