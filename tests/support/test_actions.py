import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from llguidance import LLMatcher, LLTokenizer
from pydantic import ValidationError

from marl_support.envs.support import TASKS, Action, ActionType, Fault, parse
from marl_support.envs.support.actions import ROLES
from marl_support.envs.support.grammar import build_grammar
from tests.support.episodes import (
    ORDERS,
    get_test_states,
    iterate_visited_states,
    make_env,
)

BYTES = LLTokenizer("byte")
VOCABULARY = make_env().domain.vocabulary


def matches_grammar(lark, line):
    matcher = LLMatcher(BYTES, lark, log_level=0)
    return matcher.consume_tokens(BYTES.tokenize_str(line)) and matcher.is_accepting()


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("domain", ["shop", "airline"])
@pytest.mark.parametrize("team", ["expert", "novice"])
def test_scripted_lines_match_their_grammar(team, domain, order):
    env = make_env(tuple(TASKS), order, domain=domain)
    views = [
        env.observe(state, role)
        for state in iterate_visited_states(env, team, 150)
        for role in env.movers(state)
    ]
    for lark, role, line in {(view.grammar, view.role, env.players[team](view)) for view in views}:
        assert matches_grammar(lark, line), line
        assert parse(line, role, env.domain.vocabulary).format_line(env.domain.vocabulary) == line


def test_the_grammar_offers_every_remedy_and_a_sum_with_paise():
    lark = build_grammar(VOCABULARY, "support", True)
    assert all(matches_grammar(lark, f"close {remedy}") for remedy in VOCABULARY.remedies)
    assert matches_grammar(lark, "close refund 1499.50: Done.")
    for line in ("close deny 5", "close refund: a\nb", "approve", "close gift"):
        assert not matches_grammar(lark, line)
    assert not matches_grammar(build_grammar(VOCABULARY, "support", False), "close refund")


@pytest.mark.parametrize("is_active", [True, False])
@pytest.mark.parametrize("role", ROLES)
@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(rng=st.randoms(use_true_random=True))
def test_whatever_the_grammar_allows_parses(role, is_active, rng):
    matcher, line = LLMatcher(BYTES, build_grammar(VOCABULARY, role, is_active)), b""
    while allowed := [byte for byte, bias in enumerate(matcher.compute_logit_bias()[:256]) if bias]:
        line += bytes([rng.choice(allowed)])
        matcher.consume_token(line[-1])
        if matcher.is_accepting():
            assert parse(line.decode(), role), line


def test_a_line_truncated_after_its_decision_still_parses():
    line = "close refund: Sorry about that, it is on its way."
    for end in range(len("close refund"), len(line)):
        assert parse(line[:end], "support").remedy == "refund"


@pytest.mark.parametrize(
    ("role", "fields", "line"),
    [
        (
            "support",
            {"action_type": "query_order_details", "order_id": "7", "role": "support_agent"},
            "order",
        ),
        ("support", {"action_type": "close", "remedy": "refund", "amount": 200}, "close refund 200"),
        ("support", {"action_type": "respond", "message": "a\nb", "internal_note": "x"}, "reply: a b"),
        ("supervisor", {"action_type": "supervisor_feedback", "fault": "fraud"}, "feedback fraud"),
        ("manager", {"action_type": "manager_resolve", "manager_decision": "approve_escalation"}, "grant"),
        ("manager", {"action_type": "manager_send_back", "feedback_to_agent": "Ask."}, "return: Ask."),
    ],
)
def test_json_and_lines_mean_the_same(role, fields, line):
    assert {parse(text, role).format_line(VOCABULARY) for text in (json.dumps(fields), line)} == {line}


@pytest.mark.parametrize(
    "fields",
    [
        {"action_type": "close", "role": "manager"},
        {"action_type": "supervisor_approve", "supervisor_decision": "reject"},
        {"action_type": "close", "manager_decision": "override"},
        {"action_type": "request_info", "remedy": "refund"},
        {"action_type": "close", "remedy": "refund", "amount": float("nan")},
        {"action_type": "close", "remedy": "refund", "amount": -5},
        {"action_type": "close", "remedie": "refund"},
    ],
)
def test_contradictory_fields_are_rejected(fields):
    with pytest.raises(ValidationError):
        Action(**fields)


def test_a_verb_belongs_to_its_role():
    assert parse("escalate", "support").action_type is ActionType.ESCALATE
    assert parse("escalate", "supervisor").action_type is ActionType.REFER
    assert parse("return unchecked", "manager").fault == Fault.UNCHECKED
    assert parse("grant", "support") is None
    assert parse('{"action_type": "supervisor_approve"}', "support") is None


def test_names_are_checked_against_the_domain():
    airline = make_env(domain="airline").domain.vocabulary
    assert parse("close rebook", "support", airline).remedy == "rebook"
    assert parse('{"action_type": "query_bags"}', "support", airline).is_lookup
    for text in ("close refund", "order", '{"action_type": "query_order_details"}'):
        assert parse(text, "support") and parse(text, "support", airline) is None
    assert parse('{"action_type": "supervisor_feedback", "fault": "fraud"}', "supervisor", airline) is None


LINES = [
    *("order", "profile", "ask: Why?", "reply refund", "reply deny: No.", "close", "close credit 5", "pass"),
    *("escalate", "approve", "reject", "feedback", "feedback fraud", "grant", "override wait", "override"),
    *("resolve refund", "return", "return deny", '{"action_type": "escalate", "remedy": "deny"}', "{"),
]


@pytest.mark.parametrize("order", ORDERS)
@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 299), junk=st.text(max_size=30), rng=st.randoms(use_true_random=True))
def test_any_actions_give_a_bounded_consistent_episode(order, seed, junk, rng):
    env = make_env(tuple(TASKS), order)
    state, earned = get_test_states(env)[seed], 0.0
    while movers := env.movers(state):
        options = {role: [line for line in LINES if parse(line, role)] + [junk, "{"] for role in movers}
        step = env.step(state, {role: rng.choice(options[role]) for role in movers})
        assert step.reward == pytest.approx(sum(step.parts.values()))
        assert step.reward <= 0 or step.success
        assert bool(step.cause) == bool(step.cause_kind) == (step.success is False)
        for role in env.roles:
            before, after = env.observe(state, role), env.observe(step.state, role)
            assert after.lines[: len(before.lines)] == before.lines
            assert not (step.turn_over and after.pending)
            assert parse(env.players["expert"](after), role)
        state, earned = step.state, earned + step.reward
    assert earned <= 1 + 1e-9
    assert step.success is not None
    assert state.steps <= state.scenario.task.max_steps
