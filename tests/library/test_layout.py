"""Generic code knows no task, and the wheel holds every package."""

import ast
import re
import tomllib

import pytest

from marl_support.envs.conflictbench import ConflictBench
from marl_support.envs.support import SupportEnv
from marl_support.evaluation.episodes import run_episodes
from marl_support.policies.base import make_scripted_team
from marl_support.rollout.env_runner import EnvRunner
from tests.snippets import ROOT

PACKAGE = ROOT / "marl_support"
TASK_DIRECTORIES = [PACKAGE / "envs" / name for name in ("support", "conflictbench", "custom")]
GENERIC_FILES = [
    path for path in sorted(PACKAGE.rglob("*.*")) if not any(map(path.is_relative_to, TASK_DIRECTORIES))
]


@pytest.fixture(scope="module")
def task_words():
    """The roles, which no string may contain, and the facts, labels and channels, which none may equal."""
    roles, names = set(), set()
    for env in (SupportEnv(), ConflictBench()):
        roles |= set(env.roles)
        names |= {*env.rates, *env.channels}
        for tree in run_episodes(EnvRunner(env), make_scripted_team(env, "novice"), range(20), "test"):
            names |= {*tree.labels, *(fact for leaf, _, _ in tree.leaves() for fact in leaf.facts)}
    # `task` is also a parameter of every environment's HTTP reset, and `steps` a setting of training.
    return re.compile(rf"(?<![\w-])({'|'.join(roles)})(?![\w-])"), names - {"task", "steps"}


def list_strings(path):
    if path.suffix in (".js", ".html", ".css"):
        return re.findall(r"[\w-]+", path.read_text(encoding="utf-8"))
    if path.suffix != ".py":
        return []
    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = (node for node in nodes if isinstance(node, ast.Constant) and node not in docstrings)
    return [node.value for node in constants if isinstance(node.value, str)]


def test_generic_code_spells_no_role_fact_or_label(task_words):
    role_pattern, names = task_words
    found = [
        f"{path.relative_to(ROOT)}: {text!r:.80}"
        for path in GENERIC_FILES
        for text in list_strings(path)
        if role_pattern.search(text) or text in names
    ]
    assert found == []


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in PACKAGE.rglob("__init__.py")}
    assert set(listed) == found | {"marl_support.conf", "marl_support.external"}
