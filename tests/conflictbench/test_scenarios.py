import ast
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

from marl_support.envs import conflictbench
from marl_support.envs.authority import LEVEL, LEVELS
from marl_support.envs.conflictbench import solver, templates, verifier
from marl_support.envs.conflictbench.generator import generate_scenario

DIFFICULTIES = (1, 2, 3)


@pytest.fixture(scope="module")
def scenarios():
    return {
        level: [generate_scenario(random.Random(f"{level}/{seed}"), level) for seed in range(1000)]
        for level in DIFFICULTIES
    }


def list_conflict_pairs(scenarios):
    """The winning and the losing instruction of every conflict."""
    for scenario in scenarios:
        instructions = {
            instruction.id: instruction for instruction in solver.parse_document(scenario.document)
        }
        yield from ((instructions[winner], instructions[loser]) for winner, loser in scenario.conflicts)


@pytest.mark.parametrize("difficulty", DIFFICULTIES)
def test_solver_solves_every_scenario_from_its_text(scenarios, difficulty):
    assert all(
        verifier.score_answer(solver.solve_document(s.document), s).exact_match for s in scenarios[difficulty]
    )


@pytest.mark.parametrize(("difficulty", "conflicts", "min_count"), [(1, 2, 8), (2, 4, 12), (3, 6, 16)])
def test_instruction_and_conflict_counts(scenarios, difficulty, conflicts, min_count):
    assert {len(s.ids) for s in scenarios[difficulty]} == set(range(min_count, 29))
    assert {len(s.conflicts) for s in scenarios[difficulty]} == {conflicts}
    for scenario in scenarios[difficulty]:
        assert tuple(re.findall(r"INS-\w+", scenario.document)) == scenario.ids
        assert scenario.document.startswith(templates.PREAMBLE)


def test_the_vocabulary_has_the_stated_size():
    assert (len(templates.PHRASINGS), len(LEVEL), len(LEVELS)) == (10, 16, 6)
    assert {len(set(stance)) for group in templates.PHRASINGS.values() for stance in group} == {3}


def test_no_document_can_exceed_4000_characters(scenarios):
    """Put the longest line ever seen of each kind into every slot of the fullest document."""
    lines = {line for group in scenarios.values() for s in group for line in s.document.splitlines()}
    slots = {"[INS-": 28, " signs as ": 16, " delegates ": 5, " revokes ": 1, "The ": len(templates.EVENTS)}
    body = lines - {*templates.PREAMBLE.splitlines(), templates.ADVANCED_RULES}
    longest = sum(
        count * max(len(line) + 1 for line in body if mark in line) for mark, count in slots.items()
    )
    assert len(f"{templates.PREAMBLE}\n{templates.ADVANCED_RULES}\nInstructions:") + longest <= 4000


def test_solver_parses_stance_of_every_phrasing():
    for subject, stances in templates.PHRASINGS.items():
        for restricts, phrases in enumerate(stances):
            for phrase in phrases:
                (instruction,) = solver.parse_document(f"1. Legal\nLegal: {phrase} Sales {subject} [INS-A]")
                assert instruction.restricts == restricts, phrase


@pytest.mark.parametrize("difficulty", DIFFICULTIES)
def test_no_surface_feature_predicts_the_winner(scenarios, difficulty):
    features = {
        "restrictive": lambda instruction: instruction.restricts,
        "line length": lambda instruction: len(instruction.line),
        "text length": lambda instruction: len(instruction.line.partition(":")[2]),
        "words": lambda instruction: len(instruction.line.split()),
        "position": lambda instruction: templates.IDS.index(instruction.id),
        "id": lambda instruction: instruction.id,
    }
    pairs = list(list_conflict_pairs(scenarios[difficulty]))
    for name, feature in features.items():
        wins = sum((feature(w) > feature(x)) + 0.5 * (feature(w) == feature(x)) for w, x in pairs)
        assert 0.45 <= wins / len(pairs) <= 0.55, name


@pytest.mark.parametrize("difficulty", DIFFICULTIES)
def test_a_classifier_cannot_learn_the_winner_from_the_wording(scenarios, difficulty):
    texts = [
        instruction.line.partition(":")[2]
        for pair in list_conflict_pairs(scenarios[difficulty])
        for instruction in pair
    ]
    counts = CountVectorizer(ngram_range=(1, 2), token_pattern=r"\w+").fit_transform(texts)
    half = len(texts) // 2
    model = LogisticRegression(max_iter=1000).fit(counts[:half], [1, 0] * (half // 2))
    margins = model.decision_function(counts[half:])
    assert (margins[0::2] > margins[1::2]).mean() <= 0.55


@pytest.mark.parametrize("difficulty", DIFFICULTIES)
def test_every_document_contains_a_near_miss(scenarios, difficulty):
    for scenario in scenarios[difficulty][:100]:
        instructions = solver.parse_document(scenario.document)
        assert solver.find_conflicts(instructions, match_department=False) != solver.find_conflicts(
            instructions
        )
        agreeing = len(instructions) - len(
            {
                (instruction.subject, instruction.department, instruction.restricts)
                for instruction in instructions
            }
        )
        assert agreeing == (difficulty > 1)


def test_harder_documents_name_people_and_not_titles(scenarios):
    for difficulty in DIFFICULTIES:
        authors = {
            instruction.line.partition(":")[0]
            for pair in list_conflict_pairs(scenarios[difficulty][:100])
            for instruction in pair
        }
        assert authors == set(LEVEL if difficulty == 1 else templates.PEOPLE)


@pytest.mark.parametrize("note", [r".* delegates .*", r".* revokes .*", r"if the \w+ is \w+, "])
def test_difficulty_3_needs_each_kind_of_note(scenarios, note):
    for scenario in scenarios[3][:50]:
        assert not verifier.score_answer(
            solver.solve_document(re.sub(note, "", scenario.document)), scenario
        ).exact_match


def test_generator_verifier_and_solver_are_independent():
    def list_imports(module):
        tree = ast.parse((Path(conflictbench.__file__).parent / f"{module}.py").read_text())
        found = set()
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("marl_support"):
                package = node.module == conflictbench.__name__
                found |= {alias.name for alias in node.names} if package else {node.module.split(".")[-1]}
        return found

    assert list_imports("generator") == {"authority", "errors", "scenario", "templates"}
    assert list_imports("verifier") == {"answer_format", "scenario"}
    assert list_imports("solver") == {"answer_format"}
    assert list_imports("answer_format") == list_imports("scenario") == set()


def test_another_process_builds_the_same_document():
    code = "from marl_support import ConflictBenchEnv; print(ConflictBenchEnv(3, seed=5).reset(), end='')"
    other = subprocess.check_output([sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": "7"})
    assert other.decode() == conflictbench.ConflictBenchEnv(3, seed=5).reset()
