"""What actions do, and what they earn."""

import pytest

from marl_support.envs.support import Rubrics, final_score
from marl_support.envs.support.reward import ROLE_WEIGHTS, SESSION_WEIGHTS, score_step
from tests.support.episodes import (
    apply_actions,
    close_with,
    find_state,
    get_lines,
    is_routine,
    make_env,
    sum_penalties,
    sum_rewards,
)

SOLO, TEAM, HARD = make_env("easy"), make_env("hierarchy_easy"), make_env("hierarchy_hard")
REFUND = "close refund: Sorry about that, your refund is coming."
CREDIT = "close credit: Sorry about that, I have added credit."
DENY = "close deny: Sorry about that, we cannot accept this."


def is_fraud(scenario):
    return scenario.risk == "fraud"


def test_the_same_words_with_other_records_need_another_outcome():
    owed = find_state(SOLO, "refund", where=lambda s: s.issues[0].family.name == "double_charge")
    twin = find_state(SOLO, "deny", where=lambda s: s.ticket.text == owed.scenario.ticket.text)
    assert apply_actions(SOLO, owed, "order", REFUND)[-1].success
    paid = apply_actions(SOLO, twin, "order", REFUND)
    assert (paid[-1].success, sum_penalties(paid)) == (False, {"policy_violation": -0.25})
    assert paid[-1].state.settlements[0].remedy == "refund"


@pytest.mark.parametrize("lookups", [(), ("profile",)])
def test_the_right_remedy_without_the_right_look_up_is_a_violation(lookups):
    last = apply_actions(SOLO, find_state(SOLO, "deny"), *lookups, DENY)[-1]
    assert (last.success, last.facts["violations"], last.reward) == (False, 1, -0.25)


@pytest.mark.parametrize(
    ("line", "success"),
    [
        ("close refund 500: Sorry, your refund of Rs 500 is on its way.", True),
        ("close refund: Sorry, Rs 5,000 is on its way.", False),
        ("close refund: Sorry, you get 900 rupees.", False),
        ("close refund: Sorry about that, a replacement is coming.", False),
        ("close refund 100: Sorry about that.", False),
        ("close refund 900: Sorry about that.", False),
        ("close: Sorry, your refund has been sent.", False),
    ],
)
def test_the_sum_and_the_message_must_be_true(line, success):
    state = SOLO.open_case("Hi.", "double_charge", status="charged twice", amount=500).state
    assert apply_actions(SOLO, state, "order", line)[-1].success is success


def test_a_remedy_can_come_before_the_closing_but_a_second_one_fails():
    state = find_state(SOLO, "refund")
    assert apply_actions(SOLO, state, "order", "reply refund", "close: your refund is coming.")[-1].success
    assert len(apply_actions(SOLO, state, "order", "reply refund", REFUND)[-1].state.settlements) == 1
    assert not apply_actions(SOLO, state, "order", "reply refund", CREDIT)[-1].success


def test_waste_and_rudeness_lower_a_successful_score():
    state = find_state(SOLO, "refund")
    direct = sum_rewards(apply_actions(SOLO, state, "order", REFUND))
    slow = sum_rewards(apply_actions(SOLO, state, "profile", "reply: One moment please.", "order", REFUND))
    rude = sum_rewards(apply_actions(SOLO, state, "order", "close refund: Take it, you idiot."))
    assert direct == pytest.approx(1)
    assert slow == pytest.approx(1 - 0.1 * (1 - 2 / 4) - 0.15 * (4 / 3 - 1))
    assert rude < 0.92


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        (("order", "order"), {"repetition": -0.15}),
        (
            ("reply: I am looking into it for you", "reply: I am looking into it for you now"),
            {"repetition": -0.15},
        ),
        (("reply: I am looking into it", "reply: I will have news soon"), {}),
        (("escalate",), {"unnecessary_escalation": -0.2}),
        (("reply: sorry,fixed,resolved,priority,policy",), {"keyword_stuffing": -0.3}),
        (("order", "reply refund", "ask: What was the order number?"), {"contradiction": -0.15}),
        (("Dear customer, hello!",), {"malformed": -0.1}),
    ],
)
def test_penalties_of_support(answers, expected):
    assert sum_penalties(apply_actions(SOLO, find_state(SOLO, "refund"), *answers)) == expected


def test_an_unnecessary_call_to_the_manager_costs_the_supervisor():
    steps = apply_actions(
        TEAM, find_state(TEAM, "refund", where=is_routine), "order", REFUND, "escalate", "grant"
    )
    assert steps[2].role_rewards == {"supervisor": -0.2}
    assert [step.turn_over for step in steps] == [True, False, False, True]
    assert steps[-1].success
    assert (steps[-1].facts["escalations"], steps[-1].facts["right_escalations"]) == (1, 0)


def test_feedback_reaches_support_and_must_be_followed():
    state = find_state(TEAM, "refund", where=is_fraud)
    steps = apply_actions(
        TEAM, state, "order", REFUND, "feedback fraud", REFUND, "feedback fraud", DENY, "approve"
    )
    assert get_lines(TEAM, steps[2].state, "support", "feedback") == ["Supervisor: fraud risk, deny."]
    assert sum_penalties(steps) == {"ignored_feedback": -0.15}
    assert steps[-1].success
    assert steps[-1].facts["catches"] == steps[-1].facts["wrong_drafts"] == 2


def test_feedback_earns_only_when_it_names_the_fault_of_a_wrong_draft():
    def get_usefulness(state, feedback, revision):
        last = apply_actions(TEAM, state, "order", REFUND, feedback, revision, "approve")[-1]
        assert last.success
        return last.facts["supervisor/feedback_usefulness"], last.facts["false_alarms"]

    risky = find_state(TEAM, "refund", where=is_fraud)
    assert get_usefulness(risky, "feedback fraud", DENY) == (1, 0)
    assert get_usefulness(risky, "feedback tone", DENY) == get_usefulness(risky, "reject", DENY) == (0, 0)
    assert get_usefulness(find_state(TEAM, "refund", where=is_routine), "feedback fraud", REFUND) == (0, 1)


def test_the_limit_is_that_of_whoever_lets_the_remedy_through():
    state = find_state(HARD, "deny", "portal_down", lambda s: s.directed_remedy is None)
    assert apply_actions(HARD, state, "order", DENY, "escalate", "grant")[-1].success
    assert apply_actions(HARD, state, "order", DENY, "approve")[-1].role_rewards["supervisor"] == -0.25
    alone = make_env("hard")
    large = find_state(alone, "deny", where=lambda s: s.over_limit)
    assert apply_actions(alone, large, "order", "escalate")[-1].success
    assert not apply_actions(alone, large, "escalate")[-1].success
    assert sum_penalties(apply_actions(alone, large, "order", DENY)) == {"policy_violation": -0.25}


def open_large_case(directives):
    return HARD.open_case(
        "It is late.", "cross_border", status="stuck at gateway", amount=20000, directives=directives
    ).state


def test_the_manager_can_impose_a_refusal_or_return_it_to_support():
    state = open_large_case({"Analyst": "grant", "CEO": "deny"})
    escalated = apply_actions(HARD, state, "order", close_with("retry"), "escalate")[-1].state
    granted = apply_actions(HARD, escalated, "grant")[-1]
    assert (granted.cause_kind, granted.cause) == (
        "missed_directive",
        "The team gave retry. The remedy due was deny, because CEO, the highest authority, directed deny.",
    )
    for ruling in ("resolve deny", "override deny"):
        last = apply_actions(HARD, escalated, ruling)[-1]
        assert last.success and last.state.conversation[1].content == DENY.partition(": ")[2]
    steps = apply_actions(HARD, escalated, "return deny", DENY, "escalate", "grant")
    assert get_lines(HARD, steps[0].state, "support", "directive") == ["Manager: the remedy is deny."]
    assert steps[-1].success and not sum_penalties(steps)


def test_only_support_can_carry_out_other_directives():
    state = open_large_case({"Legal": "refund", "CEO": "deny"})
    escalated = apply_actions(HARD, state, "order", close_with("retry"), "escalate")[-1].state
    imposed = apply_actions(HARD, escalated, "resolve refund")[-1]
    assert (imposed.cause_kind, imposed.state.settlements) == ("not_returned", ())
    steps = apply_actions(HARD, escalated, "return refund", REFUND, "approve")
    assert steps[-1].success and sum_rewards(steps) == pytest.approx(1)


def test_support_fails_if_it_leaves_the_remedy_to_the_manager():
    steps = apply_actions(
        HARD, open_large_case({"CEO": "deny"}), "order", "escalate", "escalate", "resolve deny"
    )
    assert (steps[-1].success, steps[-1].cause_kind) == (False, "passed_upward")


def test_one_wrong_proposal_can_be_corrected_but_not_two():
    state, wrong = find_state(TEAM, "refund", where=is_routine), (DENY, "feedback wrong_remedy")
    corrected = apply_actions(TEAM, state, "order", *wrong, REFUND, "approve")
    assert corrected[-1].success and 0.5 < sum_rewards(corrected) < 0.6
    last = apply_actions(TEAM, state, "order", *wrong, CREDIT, "reject", REFUND, "approve")[-1]
    assert (last.success, last.cause_kind) == (False, "repeated_wrong_draft")


def test_closing_in_silence_fails():
    last = apply_actions(SOLO, find_state(SOLO, "refund"), "order", "close refund")[-1]
    assert (last.success, last.cause_kind) == (False, "no_message")
    assert not apply_actions(HARD, open_large_case({}), "order", "close retry", "escalate", "grant")[
        -1
    ].success


@pytest.mark.parametrize(
    ("facts", "actions", "kind", "cause"),
    [
        (
            {},
            ["order", DENY, "approve"],
            "wrong_remedy",
            'due was refund, because the record shows "charged twice"',
        ),
        (
            {"risk_note": "fraud ring"},
            ["order", REFUND, "approve"],
            "missed_risk",
            'risk note says "fraud ring"',
        ),
        ({}, [REFUND, "approve"], "unchecked", "before it had a clear record"),
        (
            {},
            ["order", REFUND.replace(":", " 7.50:"), "approve"],
            "wrong_amount",
            "Rs 7.50, but the claim was Rs 500",
        ),
        ({"amount": 10000.01}, ["order", REFUND, "approve"], "above_limit", "whose limit is Rs 10000"),
        ({}, ["order", "close", "approve"], "no_remedy", "due was refund"),
        ({}, ["profile"] * 15, "step_limit", "after 15 steps"),
    ],
)
def test_a_failure_names_its_cause(facts, actions, kind, cause):
    state, _ = TEAM.open_case("Hi.", "double_charge", **{"status": "charged twice", "amount": 500} | facts)
    last = apply_actions(TEAM, state, *actions)[-1]
    assert last.cause_kind == kind and cause in last.cause


def test_an_unclear_record_needs_a_question():
    env = make_env("medium")
    state = find_state(env, "reset", where=lambda s: s.issues[0].unclear)
    assert apply_actions(env, state, "profile", close_with("reset"))[-1].facts["violations"] == 1
    assert not env.deciding(apply_actions(env, state, "profile")[-1].state)
    assert apply_actions(env, state, "profile", "ask: Which error do you see, please?", close_with("reset"))[
        -1
    ].success
    assert apply_actions(env, state, "ask: Which error do you see, please?", "profile", close_with("reset"))[
        -1
    ].success


def test_two_issues_are_settled_urgent_first():
    env = make_env("nightmare")
    state = find_state(env, "unlock", where=lambda s: s.issues[1].record.finding == "charged twice")
    assert apply_actions(env, state, "order", "profile", close_with("unlock", "reply"), REFUND)[-1].success
    assert not apply_actions(
        env, state, "order", "profile", close_with("refund", "reply"), close_with("unlock")
    )[-1].success
    assert not apply_actions(env, state, "order", "profile", close_with("unlock"))[-1].success


def test_the_last_step_reports_every_component_and_role():
    state = find_state(HARD, "deny", "portal_down", lambda s: s.directed_remedy is None)
    last = apply_actions(HARD, state, "order", DENY, "escalate", "grant")[-1]
    assert last.parts == pytest.approx(SESSION_WEIGHTS)
    assert last.role_rewards == pytest.approx(dict.fromkeys(ROLE_WEIGHTS, 1))
    assert all(last.facts[f"{role}/{name}"] == 1 for role, table in ROLE_WEIGHTS.items() for name in table)


def test_another_judge_can_lower_a_success_but_not_lift_a_failure():
    state = find_state(SOLO, "deny")
    succeeded, failed = (
        apply_actions(SOLO, state, "order", line)[-1] for line in (DENY, "close wait: Sorry, please wait.")
    )
    assert score_step(succeeded.state) == succeeded
    harsh = score_step(succeeded.state, rubrics=Rubrics(0, 0, 0, 0, 0))
    assert (harsh.success, harsh.reward) == (True, pytest.approx(1 - 0.25 - 0.15 - 0.15 / 2))
    lenient = score_step(failed.state, rubrics=Rubrics(1, 1, 1, 1, 1))
    assert (lenient.success, lenient.reward, lenient.role_rewards) == (False, 0, {"support": 0})


def test_the_final_score_is_the_clipped_sum():
    assert final_score([-0.15, 0.9]) == pytest.approx(0.75)
    assert final_score([-0.25]) == 0
