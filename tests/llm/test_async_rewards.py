import threading

import pytest

from marl_support.engine.sampling import Generation
from marl_support.evaluation import episodes as evaluation
from marl_support.policies.base import ScriptedPolicy, make_scripted_team
from marl_support.rollout.branching import BranchingConfig
from marl_support.rollout.collector import collect_rollouts
from tests.llm.mock_server import Reply
from tests.llm.test_judge import give_marks, make_judged_runner


def test_episodes_continue_while_finished_ones_are_judged(llm_server):
    barrier = threading.Barrier(8, timeout=20)

    def respond_after_barrier(request):
        barrier.wait()
        return give_marks(4)(request)

    llm_server.respond = respond_after_barrier
    runner = make_judged_runner(llm_server, "easy,hierarchy_hard", "concurrency=8")
    trees = list(evaluation.run_episodes(runner, make_scripted_team(runner.env, "expert"), range(8), "test"))
    assert len({len(tree.nodes) for tree in trees}) > 1
    assert not any(tree.failed for tree in trees)


def test_background_judging_gives_the_same_trees_as_blocking(llm_server):
    llm_server.respond = lambda request: give_marks(len(request.prompt) % 5)(request)
    runner = make_judged_runner(llm_server, "easy,hierarchy_easy")
    team = make_scripted_team(runner.env, "novice")

    def collect_trees(each_runner, **branching):
        return [
            one.tree
            for one in collect_rollouts(
                each_runner, team, range(8), "train", BranchingConfig(generations=2, **branching)
            )
        ]

    assert (
        collect_trees(runner)
        == collect_trees(runner, stop_above=100)
        != collect_trees(runner.copy_without_llm())
    )


def test_success_does_not_depend_on_a_judge_that_fails_on_half_its_calls(llm_server):
    llm_server.respond = lambda request: (
        Reply(status=500) if len(request.prompt) % 2 else give_marks(2)(request)
    )
    runner = make_judged_runner(llm_server, "easy,hierarchy_easy", "max_consecutive_failures=100")
    team = make_scripted_team(runner.env, "novice")
    with_judge, without_judge = (
        evaluation.compute_result(list(evaluation.run_episodes(each, team, range(40), "test")))
        for each in (runner, runner.copy_without_llm())
    )
    assert with_judge.unjudged > 0 and with_judge.errors == 0
    assert (with_judge.success, with_judge.episodes) == (without_judge.success, 40)


@pytest.mark.parametrize("stop_above", [None, 100])
def test_one_failed_call_gives_the_whole_tree_its_rule_based_rewards(llm_server, stop_above):
    llm_server.script, llm_server.respond = [Reply(status=500)], give_marks(1)
    runner = make_judged_runner(llm_server, "easy", "cache_dir=null", "concurrency=1")
    team = make_scripted_team(runner.env, "expert")
    team["support"] = DistinctSamples(runner.env.players["expert"])
    branching = BranchingConfig(generations=2, stop_above=stop_above)
    actual, expected = (
        collect_rollouts(each, team, [0], "train", branching)[0].tree
        for each in (runner, runner.copy_without_llm())
    )
    assert len(llm_server.requests) > 1 and actual.unjudged and not actual.failed
    assert [score for _, score, _ in actual.leaves()] == [score for _, score, _ in expected.leaves()]


class DistinctSamples(ScriptedPolicy):
    """The second sample wastes a turn, so that the judge sees two different episodes."""

    def generate(self, requests):
        return [[*group[:1], *[Generation("?")] * (len(group) - 1)] for group in super().generate(requests)]
