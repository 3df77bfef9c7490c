"""What the support task gives generic code through the protocol."""

import json
from collections import Counter
from random import Random

import pytest

from marl_support.envs.audit import iterate_steps
from marl_support.envs.support import TASKS, Policy, SupportEnv, parse
from marl_support.envs.support.actions import ROLES
from marl_support.envs.support.domain_file import find_domain_file
from marl_support.errors import UserError
from marl_support.records.hashing import hash_values
from tests.support.episodes import (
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

JUDGE = {"kind": "llm", "base_url": "http://127.0.0.1:9/v1", "model": "a", "cache_dir": None}


def get_fingerprint(**settings):
    return hash_values(SupportEnv(**settings).get_fingerprint_data())


def test_the_fingerprint_follows_content_and_not_paths_or_prompt_format(tmp_path):
    text = find_domain_file("shop").read_text()
    (copy := tmp_path / "copy.yaml").write_text(f"# A comment.\n{text}")
    (edited := tmp_path / "edited.yaml").write_text(text.replace("returns: 30", "returns: 31"))
    assert get_fingerprint() == get_fingerprint(domain=str(copy), handbook=True, turn_order="simultaneous")
    assert get_fingerprint(judge=JUDGE) == get_fingerprint(judge=JUDGE | {"timeout": 5})
    variants = [
        {},
        {"domain": str(edited)},
        {"randomize_rules": True},
        {"drift_chance": 0.5},
        {"rulebook": Policy(drift=[])},
        {"judge": JUDGE},
        {"judge": JUDGE | {"model": "b"}},
    ]
    assert len({get_fingerprint(**settings) for settings in variants}) == len(variants)


def test_the_domain_and_the_policy_are_stored_inputs(tmp_path):
    (policy := tmp_path / "policy.yaml").write_text("windows: {returns: 3}")
    env = SupportEnv(policy=str(policy))
    assert env.input_files == {"env.domain": find_domain_file("shop"), "env.policy": policy}
    assert env.stored_inputs == ("env.domain", "env.policy")


@pytest.mark.parametrize("role", ROLES)
def test_the_schema_is_strict_and_its_actions_parse(role):
    env = make_env(order="simultaneous", domain="airline")
    instructions, schema = env.get_system_prompt(role)
    assert schema["required"] == list(schema["properties"]) and not schema["additionalProperties"]
    assert "technical fault, delay_hours above 3: compensate" in instructions
    for kind in schema["properties"]["action_type"]["enum"]:
        action = dict.fromkeys(schema["properties"]) | {"action_type": kind}
        assert parse(json.dumps(action), role, env.domain.vocabulary)


def test_json_actions_normalize_to_lines():
    normalize = make_env().normalize_action
    assert normalize("support", '{"action_type": "query_user_profile", "message": "Hm"}') == "profile"
    assert (
        normalize("support", '{"action_type": "close", "remedy": "deny", "message": "No."}')
        == "close deny: No."
    )
    assert normalize("manager", "nonsense") == "nonsense"


def test_a_decision_has_no_free_text_and_an_approval_names_the_remedy():
    env = make_env()
    state = find_state(env, where=is_routine)
    assert env.get_decision(state, "support", close_with("deny")) == "close deny"
    assert env.get_decision(state, "support", "approve") is None
    drafted = apply_actions(env, state, close_with("deny"))[0].state
    assert env.get_decision(drafted, "supervisor", "approve") == "approve deny"


@pytest.mark.parametrize("order", ORDERS)
def test_offered_actions_include_the_experts_decision(order):
    env = make_env(tuple(TASKS), order)
    for state in iterate_visited_states(env, "expert", 60):
        for role in env.movers(state):
            offered = {env.get_decision(state, role, action) for action in env.list_actions(state, role)}
            assert None not in offered
            assert env.get_decision(state, role, env.players["expert"](env.observe(state, role))) in offered


def test_controls_change_the_customers_text_and_trigger_drift():
    env = make_env("hierarchy_easy")
    state = find_state(env, "refund", where=is_routine)
    words, drift = env.list_controls(state)
    assert (words.speaker, words.default) == ("customer", state.scenario.ticket.text)
    assert get_lines(env, words.apply(state, "Help\nme"), "support", "customer") == ["Customer: Help me"]
    for kind in drift.choices:
        drifted = drift.apply(state, kind)
        assert len(get_lines(env, drifted, "support", "drift")) == 1
        assert [control.speaker for control in env.list_controls(drifted)] == ["customer"]
        assert list(iterate_steps(env, env.players["expert"], drifted))[-1].success
    with pytest.raises(UserError, match="not one of"):
        drift.apply(state, "flood")


@pytest.mark.parametrize("domain", ["shop", "airline"])
def test_the_expert_solves_each_perturbation_and_only_wording_leaves_its_decisions_unchanged(domain):
    env, totals, changes = make_env(tuple(TASKS), domain=domain), Counter(), Counter()

    def list_decisions(state):
        steps = list(iterate_steps(env, env.players["expert"], state))
        assert steps[-1].success
        return [line.text.split(":")[1] for line, _ in steps[-1].state.log if line.kind == "answer"]

    for seed, state in enumerate(get_test_states(env, 150)):
        for channel, perturbed in env.list_perturbations(state, Random(seed)):
            assert perturbed != state
            totals[channel] += 1
            changes[channel] += list_decisions(perturbed) != list_decisions(state)
    assert changes.pop("wording") == 0
    assert set(changes) == {"feedback", "directive", "alert", "risk_note", "amount"}
    assert all(count > 0.7 * totals[channel] for channel, count in changes.items())


def test_pretraining_noise_replaces_text_that_is_in_the_prompt():
    env, replaced_count = make_env(), 0
    for seed in range(30):
        state = env.start(seed, "train")
        prompt = env.format_prompt(
            list(iterate_steps(env, env.players["expert"], state))[-1].state, "manager", None
        )
        for old, new in env.get_pretraining_substitutions(state, "other words", Random(seed)).items():
            assert old in prompt and new.strip()
            replaced_count += 1
    assert replaced_count > 20


def test_http_observations_actions_and_rewards_have_the_hierarchys_fields():
    env = make_env("hierarchy_hard")
    schema, steps = env.get_http_schema(), play_team(env, "expert", 1)[0]
    fields = get_http_fields(env, steps[1].state, "supervisor")
    names = "supervisor_feedback manager_directive environment_event policy_context escalation_chain"
    assert {*names.split(), "active_role"} < set(fields)
    assert fields["hierarchy_state"] == {
        "support_agent_actions": 2,
        "supervisor_reviews": 0,
        "manager_interventions": 0,
        "current_phase": "supervisor_review",
        "escalation_reason": None,
    }
    scores = ("empathy_score", "oversight_score", "decision_quality_score")
    assert schema.get_reward_fields(steps[:1]) == dict.fromkeys(scores, 0)
    assert schema.get_reward_fields(steps) == dict.fromkeys(scores, 1)
    body = {"action_type": "supervisor_feedback", "role": "supervisor", "supervisor_decision": "feedback"}
    role, text = schema.parse_action(body | {"feedback_to_agent": "Check it.", "internal_note": "Private."})
    assert parse(text, role).words == "Check it."
    with pytest.raises(ValueError, match="refund"):
        schema.parse_action({"action_type": "close", "remedy": "rebook"})


def test_a_task_env_plays_one_task_and_leaves_the_original_unchanged():
    env = SupportEnv(weights=[1, 2, 3], drift_chance=1)
    task_env = env.get_http_schema().get_task_env("easy")
    assert task_env.start(3, "test") == SupportEnv(tasks="easy", drift_chance=1).start(3, "test")
    assert (task_env.roles, env.roles) == (("support",), ROLES)
    with pytest.raises(UserError, match="hierarchy_hard"):
        env.get_http_schema().get_task_env("trivial")
