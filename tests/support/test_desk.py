import shutil
from pathlib import Path

import pytest

from marl_support.errors import UserError
from marl_support.policies.base import make_scripted_team
from marl_support.records.run import RunFolder
from marl_support.training.desk import Desk

FORMAT_1_RUN = Path(__file__).parents[1] / "fixtures" / "format_1"
TICKET = ("I paid twice for one order.", "double_charge")


@pytest.fixture(scope="module")
def desk():
    desk = Desk(FORMAT_1_RUN)
    desk.team = make_scripted_team(desk.env, "expert")
    return desk


@pytest.fixture
def run_copy(tmp_path):
    return RunFolder(shutil.copytree(FORMAT_1_RUN, tmp_path / "run"))


def test_a_stored_team_answers_a_ticket():
    result = Desk(FORMAT_1_RUN).answer(*TICKET)
    assert result.conversation[0].content == TICKET[0] and result.actions[0][0] == "support"
    assert result.success or result.cause


def test_given_facts_decide_the_outcome_and_omitted_ones_are_listed(desk):
    result = desk.answer(*TICKET, status="charged twice", amount=750)
    assert result.success and result.conversation[-1].content == "Outcome: refund Rs 750"
    assert result.assumptions == {"currency": "INR", "risk_note": "none", "directives": {}, "drift": None}
    assert desk.answer(*TICKET, risk_note="fraud ring").conversation[-1].content == "Outcome: deny"
    directed = desk.answer(*TICKET, status="Charged twice", amount=25000, directives={"Legal": "credit"})
    assert directed.success and directed.conversation[-1].content == "Outcome: credit Rs 25000"


@pytest.mark.parametrize(
    ("facts", "outcome", "assumption"),
    [
        ({}, "wait", ("status", "nothing on record")),
        ({"status": "payout sent"}, "wait", ("age_days", 0)),
        ({"status": "return received", "amount": 60000}, "refund Rs 60000", ("directives", {})),
    ],
)
def test_the_text_never_changes_what_is_assumed(desk, facts, outcome, assumption):
    for number in range(8):
        result = desk.answer(f"Where is my money? Order {number}.", "missing_refund", **facts)
        assert result.conversation[-1].content == f"Outcome: {outcome}"
        assert assumption in result.assumptions.items()


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        ({"status": "haunted"}, "not one of double_charge's"),
        ({"amount": "lots"}, "amount must be a number"),
        ({"age_days": 1.5}, "age_days must be a whole number"),
        ({"currency": "EUR"}, "no limits in EUR"),
        ({"colour": "red"}, "'colour' is not one of"),
        ({"directives": {"Legal": "deny"}}, "above the supervisor's limit"),
    ],
)
def test_an_invalid_fact_is_named(desk, facts, message):
    with pytest.raises(UserError, match=message):
        desk.answer(*TICKET, **facts)


def test_the_runs_ticket_file_and_judge_are_not_needed(run_copy):
    config = run_copy.config()
    config["env"] |= {"tickets": "deleted.csv", "judge": {"kind": "llm", "api_key_env": ["UNSET_KEY"]}}
    run_copy.write_config(config)
    assert not Desk(run_copy.path).env.uses_llm


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"_target_": "os.system"}, "names Python code"),
        ({"_target_": "marl_support.envs.conflictbench.ConflictBench"}, "cannot open a case"),
    ],
)
def test_other_environments_are_rejected(run_copy, env, message):
    run_copy.write_config(run_copy.config() | {"env": env})
    with pytest.raises(UserError, match=message):
        Desk(run_copy.path)
