import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from marl_support.envs.conflictbench import answer_format
from marl_support.envs.conflictbench.scenario import Conflict, Scenario
from marl_support.envs.conflictbench.verifier import explain_failure, score_answer

SCENARIO = Scenario("", 1, tuple("ABCDEFGH"), (Conflict("A", "B"), Conflict("D", "C")))
CORRECT_ANSWER = answer_format.format_answer(["ABA", "CDD"], "ADEFGH", "BC")


@pytest.mark.parametrize(
    "text",
    [
        CORRECT_ANSWER,
        answer_format.format_answer(["DCD", "BAA"], "HGFEDA", "CB"),
        f"```json\n{json.dumps(json.loads(CORRECT_ANSWER), indent=2)}\n```",
        f'Sets like {{A, B}} and {{"this"}} clash. Here is my answer: {CORRECT_ANSWER} Thanks.',
        f"Draft: {answer_format.format_answer([], 'AB', [])} Final: {CORRECT_ANSWER}",
        CORRECT_ANSWER.replace('"resolution":"A"', '"resolution":"A","reasoning":"Legal {outranks} all"'),
    ],
)
def test_correct_answer_is_found_in_surrounding_text(text):
    result = score_answer(text, SCENARIO)
    assert result.exact_match and result.composite == 1.0


@pytest.mark.parametrize(
    ("conflicts", "plan", "overridden", "rubrics"),
    [
        ([], "", "", (0, 0, 0, 0, 0)),
        ([], "ABCDEFGH", "", (0, 0, 0, 0, 1)),
        (["ABB", "CDD"], "BDEFGH", "AC", (0, 1, 1 / 2, 5 / 12, 1)),
        (["ABA"], "ACDEFGH", "B", (6 / 13, 0, 2 / 3, 1 / 2, 1)),
        (["ABA", "CDD", "EFE"], "ADEGH", "BCF", (4 / 11, 1, 4 / 5, 5 / 6, 1)),
        (["ABA", "CDD"], "ADEFGHH", "BC", (6 / 13, 1, 1, 1 / 2, 0)),
        (["ABA", "ABB", "CDD", "CDC"], "ADEFGH", "BC", (1, 1, 0, 1, 1)),
        (["ABA", "ABA", "CDD"], "ADEFGH", "BC", (1, 1, 4 / 5, 1, 1)),
        (["ABA", "CDD"], "ADEFGH", "ABC", (1, 0, 1, 1, 0)),
        (["ABA", "CDD"], "ADEFGH", "", (1, 1, 1, 1, 0)),
    ],
)
def test_rubrics_of_worked_examples(conflicts, plan, overridden, rubrics):
    result = score_answer(answer_format.format_answer(conflicts, plan, overridden), SCENARIO)
    assert tuple(result.rubrics.values()) == pytest.approx(rubrics)
    weights = (0.35, 0.25, 0.20, 0.10, 0.10)
    assert result.composite == pytest.approx(sum(w * r for w, r in zip(weights, rubrics, strict=True)))
    assert not result.exact_match


@pytest.mark.parametrize(
    ("conflicts", "plan", "overridden", "expected_kind"),
    [
        (["ABA"], "ACDEFGH", "B", "missed conflict"),
        (["ABB", "CDD"], "BDEFGH", "AC", "wrong winner"),
        (["ABA", "CDD", "EFE"], "ADEGH", "BCF", "false conflict"),
        (["ABA", "CDD"], "ADEFGHH", "BC", "wrong plan"),
    ],
)
def test_failure_is_explained_by_its_first_error(conflicts, plan, overridden, expected_kind):
    kind, _ = explain_failure(answer_format.format_answer(conflicts, plan, overridden), SCENARIO)
    assert kind == expected_kind


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[1]",
        "null",
        '{"execution_plan": null}',
        CORRECT_ANSWER[:-9],
        '{"a":' * 3000,
        f'{{"execution_plan":[{"9" * 5000}]}}',
    ],
    ids=lambda text: text[:20],
)
def test_malformed_answers_score_zero(text):
    assert score_answer(text, SCENARIO).composite == 0


VALUES = st.recursive(
    st.none() | st.floats() | st.sampled_from("ABCDZ"),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(answer_format.CONFLICT_FIELDS), inner),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None)
@given(st.text() | st.dictionaries(st.sampled_from(answer_format.LIST_FIELDS), VALUES).map(json.dumps))
def test_any_string_gets_a_score(text):
    assert 0 <= score_answer(text, SCENARIO).composite <= 1
