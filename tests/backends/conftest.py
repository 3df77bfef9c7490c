import pytest

from marl_support.records.run import RunFolder
from tests.conftest import TINY, command

QUICK = ("warm_start.steps=0", "eval.episodes=2", "eval.every=0", "trees_per_step=1")


@pytest.fixture
def train(tmp_path, tiny_run):
    """Trains on the shared tiny base. With no warm start, only RL can move an adapter."""

    def run(*overrides: str) -> RunFolder:
        base = f"model.name={RunFolder(tiny_run).base}"
        command("train", *TINY, base, *QUICK, f"output_dir={tmp_path / 'run'}", *overrides)
        return RunFolder(tmp_path / "run")

    return run
