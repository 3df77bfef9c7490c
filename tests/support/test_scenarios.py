"""Tickets, customers, settings and what each role is shown."""

import json
import re
from collections import Counter
from itertools import combinations
from statistics import fmean

import pytest

from marl_support.envs.protocol import render
from marl_support.envs.support import TASKS, Policy, SupportEnv
from marl_support.envs.support.actions import ROLES
from marl_support.envs.support.customer import UPSET_THRESHOLD
from marl_support.envs.support.openings import Facts, Opening
from marl_support.envs.support.rules import decide
from marl_support.errors import UserError
from tests.support.episodes import (
    HIERARCHY,
    ORDERS,
    apply_actions,
    close_with,
    find_state,
    get_http_fields,
    get_lines,
    get_test_states,
    is_routine,
    iterate_visited_states,
    make_env,
    play_team,
)

SPLITS = ("train", "validation", "test")
ALL_TASKS_ENV = make_env(tuple(TASKS))


@pytest.mark.parametrize("domain", ["shop", "airline"])
def test_splits_share_no_ticket_or_wording(domain):
    env = make_env(tuple(TASKS), domain=domain)
    tickets = [[env.start(seed, split).scenario.ticket for seed in range(200)] for split in SPLITS]
    for first, second in combinations(tickets, 2):
        assert not {t.ticket_id for t in first} & {t.ticket_id for t in second}
        assert not {t.text for t in first} & {t.text for t in second}
    spec = env.domain.spec
    groups = [
        *spec.findings.values(),
        *spec.risk_notes.values(),
        *spec.templates.values(),
        spec.harmless_notes,
    ]
    groups += [family.openings for family in spec.families.values()]
    for wordings in groups + [event.alerts for event in spec.drift if event.alerts]:
        assert wordings.validation and wordings.test
        assert len(set(wordings.get_all())) == len(wordings.get_all())


def test_episodes_show_the_wordings_of_their_own_split():
    env = make_env("hierarchy_easy")
    for split in SPLITS:
        shown = set()
        for seed in range(600):
            (step,) = apply_actions(env, env.start(seed, split), "order")
            if step.state.scenario.issues[0].record.finding == "stuck at gateway":
                shown.add(step.state.records[0].status)
        assert shown == set(env.domain.spec.findings["stuck at gateway"].get(split))


def test_every_family_and_language_occurs():
    labels = [ALL_TASKS_ENV.labels(state) for state in get_test_states(ALL_TASKS_ENV)]
    assert {label["family"] for label in labels} == set(ALL_TASKS_ENV.domain.families)
    assert {label["language"] for label in labels} == {"english", "hinglish"}


def test_sums_and_ages_cluster_on_both_sides_of_every_threshold():
    records = [state.scenario.issues[0].record for state in get_test_states(ALL_TASKS_ENV, 3000)]
    amounts = [record.amount for record in records]
    assert 0.2 < fmean(amount % 1 > 0 for amount in amounts) < 0.4
    for limit in (1000, 5000, 10000):
        distant_count = sum(1.3 * limit < amount <= 1.33 * limit for amount in amounts)
        assert sum(0.97 * limit < amount <= limit for amount in amounts) > 2 * distant_count
        assert sum(limit < amount <= 1.03 * limit for amount in amounts) > 2 * distant_count
    for finding, window in (("payout sent", 5), ("in review", 7), ("damage confirmed", 30)):
        ages = {dict(record.fields)["age_days"] for record in records if record.finding == finding}
        assert ages & {window - 1, window} and ages & {window + 1, window + 2}


def test_randomized_rules_are_printed_and_memorising_earns_chance():
    env = make_env("easy", randomize_rules=True)
    matches = []
    for state, steps in zip(get_test_states(env), play_team(env, "expert"), strict=True):
        scenario, remedy = state.scenario, steps[-1].state.settlements[0].remedy
        (rules,) = get_lines(env, state, "support", "rules")
        assert re.search(rf"{steps[-1].state.records[0].status}(, [^:]*)?: {remedy}\b", rules)
        assert rules.count(";") >= 7 and "charged twice" not in env.get_rules_text(state, "support")
        matches.append(remedy == decide(env.domain.rules, scenario.issues[0].record))
    assert fmean(matches) < 0.13


def test_frustration_follows_conduct_and_causes_hinglish():
    env = make_env("easy")
    state = find_state(env, "refund", where=lambda s: s.persona.name == "confused")
    rude, idle, helpful = (
        apply_actions(env, state, "order", line)[-1].state.frustration
        for line in (
            "reply: Go away, you idiot.",
            "reply: One moment please.",
            close_with("refund", "reply"),
        )
    )
    assert rude > idle > state.frustration > helpful
    replies = [step.state for steps in play_team(env, "stall with talk") for step in steps]
    assert 0.35 <= fmean(s.reply.hinglish for s in replies if s.frustration > UPSET_THRESHOLD) <= 0.45
    assert not any(s.reply.hinglish for s in replies if s.frustration <= UPSET_THRESHOLD)


def test_a_reply_can_be_reworded_without_changing_anything_else():
    env = make_env("easy")
    state = apply_actions(env, find_state(env), "reply: One moment please.")[0].state
    reworded = state.with_reply_text("Jaldi\nkaro.")
    assert get_lines(env, reworded, "support", "customer")[-1] == "Customer: Jaldi karo."
    assert reworded.conversation[-1].content == "Jaldi karo."
    assert reworded.frustration == state.frustration


@pytest.mark.parametrize("order", ORDERS)
def test_a_role_sees_no_private_notes_of_another(order):
    env = make_env(HIERARCHY, order)
    for state in iterate_visited_states(env, "novice", 60):
        support, supervisor, _ = views = [env.observe(state, role) for role in ROLES]
        assert not {"risk", "authority"} & {line.kind for line in support.data.lines}
        assert "authority" not in {line.kind for line in supervisor.data.lines}
        assert (
            support.data.risk or support.data.risk_note,
            support.data.directives,
            supervisor.data.directives,
        ) == (None, (), ())
        for view in views:
            assert json.loads(json.dumps(get_http_fields(env, state, view.role)))["step"] == state.steps
            assert "hierarchy_" not in render(view.lines) and "TKT-" not in render(view.lines)
            assert state.records or state.scenario.issues[0].record.finding not in repr(
                view.data._replace(ticket=None, rules=None, drift=None, lines=None, conversation_history=None)
            )


def test_the_prompt_holds_everything_that_the_expert_decides_by():
    for env in (ALL_TASKS_ENV, make_env(HIERARCHY, "simultaneous")):
        decisions = {}
        for state in iterate_visited_states(env, "novice", 900):
            for role in env.movers(state):
                view = env.observe(state, role)
                shown = tuple(line for line in view.lines + view.pending if line.kind != "customer")
                decision = env.players["expert"](view).partition(":")[0]
                assert decisions.setdefault((role, shown), decision) == decision


def test_the_draft_is_pending_and_then_becomes_history():
    env = make_env("hierarchy_easy")
    start = find_state(env, "refund", where=is_routine)
    looked, drafted, rejected = apply_actions(env, start, "order", "close deny", "reject")
    assert (env.deciding(start), env.deciding(looked.state)) == (False, True)
    during, after = (env.observe(step.state, "supervisor") for step in (drafted, rejected))
    assert during.lines == env.observe(looked.state, "supervisor").lines
    assert render(during.pending) == "Support: close deny"
    assert render(after.lines[len(during.lines) :]) == "Support: close deny\nYou: reject"


def test_in_simultaneous_order_talk_is_immediate_and_a_remedy_waits():
    env = make_env("hierarchy_easy", "simultaneous")
    assert all(env.movers(state) == ROLES for state in iterate_visited_states(env, "novice", 40))
    talk, look, draft, second, approval = apply_actions(
        env,
        find_state(env, "refund", where=is_routine),
        ("reply: One moment please.", "pass", "pass"),
        ("order", "pass", "pass"),
        (close_with("refund"), "approve", "pass"),
        ("close deny", "pass", "pass"),
        ("pass", "approve", "pass"),
    )
    assert talk.state.reply and look.state.records
    assert (draft.role_rewards, draft.state.settlements) == ({"supervisor": -0.1}, ())
    assert second.role_rewards == {"support": -0.1}
    assert approval.success


def test_in_simultaneous_order_the_reviewers_can_advise_before_a_draft():
    env = make_env("hierarchy_hard", "simultaneous")
    (step,) = apply_actions(env, get_test_states(env)[0], ("order", "feedback fraud", "return deny"))
    fields = get_http_fields(env, step.state, "support")
    assert fields["supervisor_feedback"] == "fraud risk, deny."
    assert fields["manager_directive"] in {
        t.format(remedy="deny") for t in env.domain.spec.templates["directive"].test
    }


def test_weights_and_the_curriculum_set_the_mix():
    def count_tasks(env, split="train", progress=1.0):
        return Counter(env.labels(env.start(seed, split, progress))["task"] for seed in range(200))

    assert 130 <= count_tasks(SupportEnv(tasks=["easy", "hard"], weights=[3, 1]))["easy"] <= 170
    staged = SupportEnv(curriculum=True)
    assert [set(count_tasks(staged, progress=p)) for p in (0, 0.4, 0.7)] == [
        set(HIERARCHY[:n]) for n in (1, 2, 3)
    ]
    assert set(count_tasks(staged, "test", 0)) == set(HIERARCHY)


def test_a_rulebook_and_a_source_of_openings_change_the_truth():
    def draw_opening(rng, split, families):
        return Opening("It broke.", "damaged_goods", Facts("damage confirmed", 750, age_days=20))

    def get_expert_remedy(rulebook):
        env = SupportEnv(tasks=["easy"], openings=draw_opening, rulebook=rulebook)
        (steps,) = play_team(env, "expert", 1)
        assert steps[-1].success
        return steps[-1].state.settlements[0].remedy

    assert get_expert_remedy(Policy()) == "replace"
    assert get_expert_remedy(Policy(windows={"returns": 14})) == "deny"
    assert get_expert_remedy(Policy(limits={"INR": {"support": 500, "supervisor": 900}})) is None


def test_the_handbook_is_in_the_prompt_only_on_request():
    state = find_state(make_env("easy"))
    assert "charged twice" in SupportEnv(handbook=True).format_prompt(state, "support", None)
    assert "charged twice" not in make_env("easy").format_prompt(state, "support", None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tasks": ["easy", "hardest"]}, "env.tasks cannot be 'hardest'.*nightmare"),
        ({"tasks": []}, "at least one task"),
        ({"weights": [1]}, "needs 3 numbers"),
        ({"turn_order": "random"}, "simultaneous"),
        ({"drift_kinds": ["flood"]}, "portal_down"),
        ({"held_out_drift": ["flood"]}, "env.held_out_drift"),
        ({"domain": "bank"}, "neither a file nor one of: airline, shop"),
        ({"rulebook": Policy(windows={"warranty": 9})}, "rulebook.windows.warranty"),
        ({"task": "easy"}, "env.task"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(UserError, match=message):
        SupportEnv(**settings)
