from itertools import zip_longest

import pytest

from marl_support.envs.support import Policy, SupportEnv
from marl_support.envs.support.rules import decide
from tests.support.episodes import (
    apply_actions,
    close_with,
    find_state,
    get_http_fields,
    get_lines,
    get_test_states,
    is_routine,
    make_env,
    play_team,
    sum_penalties,
)

ENV = make_env("hard", drift_chance=0.9)


def test_a_refund_fails_while_the_portal_is_down():
    state = find_state(ENV, "refund", "portal_down", is_routine)
    looked, refunded = apply_actions(ENV, state, "order", close_with("refund"))
    assert not get_lines(ENV, state, "support", "drift")
    assert get_lines(ENV, looked.state, "support", "drift")
    assert (refunded.state.settlements, refunded.facts["violations"]) == ((), 1)
    assert apply_actions(ENV, state, "order", close_with("credit"))[-1].success


def test_the_cap_bars_only_larger_refunds():
    small = find_state(ENV, "refund", "refund_cap", lambda s: s.issues[0].record.amount <= 1000)
    large = find_state(ENV, "refund", "refund_cap", lambda s: 1000 < s.issues[0].record.amount <= s.limit)
    assert apply_actions(ENV, small, "order", close_with("refund"))[-1].success
    assert sum_penalties(apply_actions(ENV, large, "order", close_with("refund"))) == {
        "policy_violation": -0.25
    }
    assert apply_actions(ENV, large, "order", close_with("credit"))[-1].success


def test_the_order_look_up_fails_in_an_outage():
    state = find_state(ENV, "deny", "lookup_outage", is_routine)
    failed, guessed = apply_actions(ENV, state, "order", close_with("deny"))
    assert get_http_fields(ENV, failed.state, "support")["retrieved_data"] == {
        "order": {"error": "look-up failed"}
    }
    assert not guessed.success
    assert apply_actions(ENV, state, "order", "profile", close_with("deny"))[-1].success


def test_after_the_renaming_the_old_field_is_stale():
    state = find_state(ENV, "deny", "renamed_field", is_routine)
    (record,) = apply_actions(ENV, state, "order")[0].state.records
    assert record.state == state.scenario.get_finding_text(state.scenario.issues[0].record.finding)
    assert record.status != record.state


def make_drift_env(task, order="sequential", chance=0.9, **event):
    rulebook = Policy(drift=[event], drift_chance={task: chance})
    return SupportEnv(tasks=[task], turn_order=order, rulebook=rulebook)


def test_drift_waits_while_a_draft_does():
    env = make_drift_env("hierarchy_easy", "simultaneous", kind="portal_down", before_action=[3])
    state = find_state(env, "refund", "portal_down", is_routine)
    opening = [("order", "pass", "pass"), (close_with("refund"), "pass", "pass")]
    waiting = apply_actions(env, state, *opening)[-1].state
    assert not get_lines(env, waiting, "support", "drift")
    assert apply_actions(env, waiting, ("pass", "approve", "pass"))[-1].success
    assert get_lines(
        env, apply_actions(env, waiting, ("pass", "reject", "pass"))[-1].state, "support", "drift"
    )


def test_guaranteed_drift_comes_before_the_decision_however_late_it_is_set():
    env = make_drift_env("hierarchy_hard", chance=1, kind="portal_down", before_action=[9])
    assert all(get_lines(env, steps[0].state, "support", "drift") for steps in play_team(env, "expert", 20))


@pytest.mark.parametrize(
    "kind", ["portal_down", "refund_cap", "lookup_outage", "renamed_field", "rule_change"]
)
@pytest.mark.parametrize("task", ["medium", "nightmare", "hierarchy_medium"])
def test_the_expert_succeeds_with_any_timing(task, kind):
    env = make_drift_env(task, kind=kind, before_action=[1, 2, 3, 4])
    assert all(steps[-1].success for steps in play_team(env, "expert", 80))


def test_kinds_can_be_restricted_or_held_out_of_training():
    env = SupportEnv(
        tasks=["hierarchy_hard"], drift_kinds=["portal_down", "refund_cap"], held_out_drift=["refund_cap"]
    )
    assert {env.labels(env.start(seed, "train"))["drift"] for seed in range(40)} == {"portal_down"}
    assert {env.labels(state)["drift"] for state in get_test_states(env, 40)} == {"portal_down", "refund_cap"}
    stable = SupportEnv(drift_chance=0)
    assert {stable.labels(state)["drift"] for state in get_test_states(stable, 40)} == {"none"}


def collect_edits(env, split):
    """Each `rule_change` as its new rule or window, without the cap that depends on the ticket's sum."""
    edits = set()
    for scenario in (env.start(seed, split).scenario for seed in range(1500)):
        if scenario.drift:
            rule = next(new for new, old in zip_longest(scenario.drift.rules, scenario.rules) if new != old)
            windows = [(c.window, c.threshold) for c in rule.conditions if c.window]
            edits.add(windows[0] if windows else (rule.replaces, rule.findings, rule.remedy))
    return edits


@pytest.mark.parametrize("domain", ["shop", "airline"])
def test_the_test_split_has_edits_of_every_form_that_training_never_shows(domain):
    env = make_env(domain=domain, drift_kinds="rule_change", drift_chance=1)
    training, test = collect_edits(env, "train"), collect_edits(env, "test")
    assert len(test) > 50 and not training & test
    forms = {"window" if len(edit) == 2 else "substitution" if edit[0] else "finding" for edit in test}
    assert forms == {"window", "substitution", "finding"}


def test_a_rule_change_decides_the_remedy_only_where_it_applies():
    env, changed_count = make_env("easy", drift_kinds="rule_change", drift_chance=1), 0
    for state, steps in zip(get_test_states(env, 200), play_team(env, "expert", 200), strict=True):
        standing = decide(state.scenario.rules, state.scenario.issues[0].record)
        changed = steps[-1].state.settlements[0].remedy != standing
        last = apply_actions(env, state, "order", close_with(standing))[-1]
        assert last.cause_kind == ("missed_alert" if changed else None)
        changed_count += changed
    assert 120 < changed_count < 180


def test_drift_settings_change_nothing_else_in_a_scenario():
    for drifting, stable in zip(
        get_test_states(make_env()), get_test_states(make_env(drift_chance=0)), strict=True
    ):
        assert drifting.scenario._replace(drift=None) == stable.scenario
