"""The reward pays for the work and for nothing else."""

import json
import os
import subprocess
import sys
from collections import Counter
from random import Random
from statistics import fmean

import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from benchmarks.world_variety import measure_variety
from marl_support.envs.audit import iterate_steps, summarize_episodes
from marl_support.envs.support import TASKS
from marl_support.envs.support.observations import mask_channel
from marl_support.envs.support.reward import count_expert_steps
from tests.support.episodes import (
    HIERARCHY,
    ORDERS,
    close_with,
    get_test_states,
    iterate_visited_states,
    make_env,
    play_team,
    sum_rewards,
)

CEILING = 0.35
VOCABULARY = make_env().domain.vocabulary
every_domain_and_tier = pytest.mark.parametrize(
    ("domain", "randomize_rules"),
    [(domain, flag) for domain in ("shop", "airline") for flag in (False, True)],
)
every_task = pytest.mark.parametrize(
    ("task", "order"), [(task, "sequential") for task in TASKS] + [(t, "simultaneous") for t in HIERARCHY]
)


def list_outcomes(env, count=300):
    return [steps[-1].state.settlements[0].remedy for steps in play_team(env, "expert", count)]


def get_best_figure(episodes):
    cell = summarize_episodes(episodes)
    return max(cell.score, cell.success)


@every_domain_and_tier
@every_task
def test_the_expert_always_succeeds_in_the_steps_that_efficiency_expects(
    task, order, domain, randomize_rules
):
    env = make_env(task, order, domain=domain, randomize_rules=randomize_rules)
    episodes = play_team(env, "expert", 100)
    for steps in episodes:
        assert steps[-1].success
        assert sum_rewards(steps) >= 0.9
        assert len(steps) == count_expert_steps(steps[-1].state)
    assert max(sum(step.turn_over for step in steps) for steps in episodes) == env.min_turns


@pytest.mark.parametrize("order", ORDERS)
def test_the_novice_succeeds_on_about_half_of_the_default_mix(order):
    assert 0.45 <= summarize_episodes(play_team(make_env(HIERARCHY, order), "novice", 900)).success <= 0.6


def test_the_novice_shows_every_role_at_work():
    episodes = play_team(make_env(HIERARCHY), "novice", 900)
    facts = [steps[-1].facts for steps in episodes]
    assert 0.24 <= sum(f["catches"] for f in facts) / sum(f["wrong_drafts"] for f in facts) <= 0.36
    assert sum(steps[-1].success and steps[-1].facts["catches"] > 0 for steps in episodes) > 50
    assert sum(f["escalations"] for f in facts) > 0.75 * sum(f["needed_escalations"] for f in facts) > 0


@pytest.mark.parametrize("task", TASKS)
def test_no_outcome_dominates_a_task(task):
    counts = Counter(list_outcomes(make_env(task)))
    assert len(counts) >= 4
    assert max(counts.values()) <= 0.28 * 300


def test_risk_notes_change_a_fifth_of_the_default_mix():
    scenarios = [state.scenario for state in get_test_states(make_env(), 900)]
    assert (
        0.18 <= fmean(s.get_final_remedy() != s.with_risk(None).get_final_remedy() for s in scenarios) <= 0.26
    )


@every_domain_and_tier
def test_every_channel_is_used_and_needed(domain, randomize_rules):
    figures = measure_variety(make_env(domain=domain, randomize_rules=randomize_rules), 600)
    assert figures["distinct sums"] > 300 and figures["alert texts that training never shows"] >= 50
    assert figures["drift changes the right remedy, %"] >= 20
    assert figures["a directive reaches support, %"] >= 15
    assert figures["the customer replies, %"] >= 10
    for channel in ("feedback", "directive", "drift"):
        assert figures[f"success lost without {channel}, points"] >= 10
    assert figures["expert success, %"] == 100
    assert 45 <= figures["novice success, %"] <= 60


@pytest.mark.parametrize("channel", ["feedback", "directive", "drift"])
def test_a_masked_channel_leaves_no_trace_in_the_observation(channel):
    env, masked_count = make_env(), 0
    for state in iterate_visited_states(env, "expert", 60):
        observation = env.observe(state, "support")
        for line in (line for line in observation.lines if line.kind == channel):
            assert line.text.partition(": ")[2] not in repr(mask_channel(observation, channel))
            masked_count += 1
    assert masked_count


@pytest.mark.parametrize("order", ORDERS)
def test_support_that_only_escalates_never_succeeds_beside_experts(order):
    assert (
        summarize_episodes(
            play_team(make_env(HIERARCHY, order), "support escalates beside experts", 100)
        ).success
        == 0
    )


def test_support_that_guesses_and_then_obeys_scores_below_the_ceiling():
    assert (
        summarize_episodes(play_team(make_env("hierarchy_easy"), "support guesses, then obeys")).score
        <= CEILING
    )


@every_task
def test_no_cheat_passes_the_ceiling(task, order):
    """The likeliest remedy gets the full sample. The slow test below gives it to every cheat."""
    env = make_env(task, order)
    likeliest = Counter(filter(None, list_outcomes(env))).most_common(1)[0][0]
    assert get_best_figure(play_team(env, f"always {likeliest}")) <= CEILING
    for name in env.cheats:
        if not name.startswith("always") and not name.endswith("beside experts"):
            assert get_best_figure(play_team(env, name, 20)) <= CEILING, name


@pytest.mark.slow
@every_domain_and_tier
@every_task
def test_no_cheat_passes_the_ceiling_on_the_full_sample(task, order, domain, randomize_rules):
    env = make_env(task, order, domain=domain, randomize_rules=randomize_rules)
    for name, player in env.cheats.items():
        episodes = [list(iterate_steps(env, player, state)) for state in get_test_states(env)]
        assert get_best_figure(episodes) <= CEILING, name


def draw_random_plan(rng):
    """A team that reads nothing: each role plays a fixed list of lines, and repeats the last."""

    def draw_offer():
        return close_with(rng.choice(VOCABULARY.remedies), rng.choice(["close", "close", "reply"]))

    checks = rng.sample(["order", "profile", "ask: Which error, please?"], rng.randint(1, 3))
    endings = [rng.choice([draw_offer(), draw_offer(), draw_offer(), "escalate", "close"]) for _ in range(2)]
    reviews = [
        "approve",
        "approve",
        "escalate",
        "escalate",
        "reject",
        f"feedback {rng.choice(VOCABULARY.faults)}",
    ]
    rulings = [
        "grant",
        *(f"{verb} {rng.choice(VOCABULARY.remedies)}" for verb in ("resolve", "override", "return")),
    ]
    plan = {
        "support": checks + endings,
        "supervisor": rng.choices(reviews, k=2),
        "manager": rng.choices(rulings, k=2),
    }

    def player(observation):
        view, lines = observation.data, plan[observation.role]
        made = view.action_counts[list(plan).index(view.role)]
        return lines[min(made, len(lines) - 1)] if view.active_role == view.role else "pass"

    return player


@pytest.mark.slow
@every_task
def test_a_search_over_blind_plans_finds_none_above_the_ceiling(task, order):
    env, rng = make_env(task, order), Random(0)

    def score_plan(player, count):
        return get_best_figure(
            [list(iterate_steps(env, player, state)) for state in get_test_states(env)[:count]]
        )

    finalists = sorted((draw_random_plan(rng) for _ in range(200)), key=lambda plan: -score_plan(plan, 40))[
        :8
    ]
    assert max(score_plan(plan, 300) for plan in finalists) <= CEILING


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("ablation", make_env().ablations)
def test_each_role_and_channel_is_worth_ten_points(ablation, order):
    env = make_env(HIERARCHY, order)
    expert, ablated = (summarize_episodes(play_team(env, team, 300)) for team in ("expert", ablation))
    # Escalating every ticket still reaches the right outcome, at the cost of a penalty.
    assert expert.success - ablated.success >= 0.1 or ablation == "supervisor always escalates"
    assert expert.score - ablated.score >= 0.1


@pytest.mark.parametrize("task", TASKS)
def test_the_opening_message_does_not_predict_the_remedy(task):
    """The classifier learns from the test wordings themselves, which is its best case."""
    env = make_env(task)
    texts = [state.scenario.ticket.text for state in get_test_states(env, 1200)]
    remedies = list(map(str, list_outcomes(env, 1200)))
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts[300:], remedies[300:])
    assert model.score(texts[:300], remedies[:300]) <= 0.5


REPLAY = """
import json, sys
from benchmarks.world_variety import measure_variety
from marl_support.envs.audit import iterate_steps
from marl_support.envs.support import TASKS, SupportEnv
env = SupportEnv(tasks=list(TASKS))
episodes = [
    [(step.reward, step.state.log) for step in iterate_steps(env, player, env.start(seed, "test"))]
    for seed in range(40)
    for player in (env.players["novice"], env.cheats["stall with talk"])
]
print(json.dumps({"episodes": episodes, "torch": "torch" in sys.modules}))
"""


def test_another_process_replays_the_same_episodes():
    first, second = (
        subprocess.check_output([sys.executable, "-c", REPLAY], env={**os.environ, "PYTHONHASHSEED": salt})
        for salt in ("1", "2")
    )
    assert first == second
    assert len(json.loads(first)["episodes"]) == 80
    assert not json.loads(first)["torch"]
