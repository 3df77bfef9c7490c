import pytest

from marl_support import evaluate_team
from tests.conftest import to_keywords
from tests.llm.mock_server import llm_server

__all__ = ["llm_server"]


@pytest.fixture
def evaluate(tmp_path):
    """Evaluates into a directory under `tmp_path`, and returns the content of evaluation.json."""

    def run_evaluation(*overrides, into="out"):
        settings = to_keywords(f"output_dir={tmp_path / into}", "eval.episodes=12", *overrides)
        return evaluate_team(**settings).evaluation

    return run_evaluation
