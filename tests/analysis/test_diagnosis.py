import pytest

from marl_support.analysis.diagnosis import UNKNOWN_CAUSE, diagnose_tree, get_cause_kind
from marl_support.envs.support import SupportEnv
from marl_support.records.tree import Branch, Node, Sample, Tree
from marl_support.rollout.env_runner import EnvRunner
from tests.analysis.injected_faults import inject_faults, run_episode
from tests.analysis.newsroom import Newsroom
from tests.analysis.samples import KNOWN_FAULTS, build_tree, fork, make_single_tree


def get_fault(tree):
    _, _, edge, roles = diagnose_tree(tree)[0]
    return [
        (edge.node.turn + 1, role, edge.node.samples[role][edge.branch.choice[role]].text) for role in roles
    ]


@pytest.mark.parametrize("name", KNOWN_FAULTS)
def test_diagnosis_names_the_constructed_fault(name):
    tree, *fault = KNOWN_FAULTS[name]
    assert get_fault(tree) == [tuple(fault)]


@pytest.mark.parametrize("domain", ["shop", "airline"])
def test_diagnosis_names_every_fault_injected_into_a_real_episode(domain):
    faults = list(inject_faults(SupportEnv(domain=domain), range(30)))
    assert {fault.role for fault in faults} == {"support", "supervisor", "manager"}
    assert [get_fault(tree) for tree, *_ in faults] == [[tuple(fault)] for _, *fault in faults]


def test_single_failed_episode_names_its_departure_from_the_expert():
    tree = run_episode(EnvRunner(Newsroom()), 0, {1: "file opinion", 2: "print"}).tree
    assert get_fault(tree) == [(2, "writer", "file opinion")]
    assert diagnose_tree(tree)[0].better is None


def make_simultaneous_tree(choices, rewards, role_rewards=None):
    samples = {"a": [Sample("hi"), Sample("yo")], "b": [Sample("right"), Sample("wrong")]}
    branches = [
        Branch(dict(zip("ab", choice, strict=True)), reward, role_rewards=split)
        for choice, reward, split in zip(choices, rewards, role_rewards or [{}] * len(rewards), strict=True)
    ]
    return Tree(0, [Node(0, dict.fromkeys("ab", "Task"), samples, branches)])


def test_simultaneous_roles_are_separated_only_by_evidence():
    aligned = [(0, 0), (1, 1)]
    assert get_fault(make_simultaneous_tree(aligned, [1, 0])) == [(1, "a", "yo"), (1, "b", "wrong")]
    split = [{"a": 0.5, "b": 0.5}, {"a": 0.5, "b": -0.5}]
    assert get_fault(make_simultaneous_tree(aligned, [1, 0], split)) == [(1, "b", "wrong")]
    cross = make_simultaneous_tree([(1, 0), (0, 0), (0, 1), (1, 1)], [1, 1, 0, 0])
    assert get_fault(cross) == [(1, "b", "wrong")]


def test_no_role_is_blamed_when_every_episode_fails_equally():
    (diagnosis,) = diagnose_tree(build_tree("a x | a wrong =0", "a y | a wrong =0"))
    assert (diagnosis.better, diagnosis.roles, diagnosis.edge.node.turn) == (None, (), 1)


def test_excluded_branch_is_neither_faulty_nor_better():
    tree = build_tree("a right =1", "a wrong =-1", "a unscored =-2")
    tree.nodes[0].branches[2].excluded = True
    assert get_fault(tree) == [(1, "a", "wrong")]


def test_format_1_failures_are_grouped_by_penalty():
    penalised = fork()
    penalised.nodes[2].branches[0].cause_kind = None
    trees = [penalised, make_single_tree("text", 0.0, False), make_single_tree("text", 1.0, True)]
    causes = [get_cause_kind(diagnose_tree(tree)[0].episode) for tree in trees]
    assert causes == ["penalty violation", UNKNOWN_CAUSE, None]
