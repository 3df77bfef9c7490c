"""Algorithms from outside the package."""

import sys

import pytest
import torch

from marl_support.algorithms.magrpo import MAGRPO
from marl_support.records.run import RunFolder
from tests.conftest import command
from tests.snippets import read_blocks, read_commands
from tests.training import game
from tests.training.game import list_rows, read_adapters, train_pair


@pytest.fixture
def documented_module(tmp_path, monkeypatch):
    """The snippet of docs/algorithms.md, saved as `cispo.py` in the working directory."""
    snippet = read_blocks("docs/algorithms.md", "python")[0]
    assert len(snippet.splitlines()) < 40
    (tmp_path / "cispo.py").write_text(snippet)
    monkeypatch.chdir(tmp_path)
    yield
    sys.modules.pop("cispo", None)


def test_documented_algorithm_learns_through_the_documented_command(documented_module, tmp_path):
    (arguments,) = (command[1:] for command in read_commands("docs/algorithms.md"))
    schedule = ["steps=20", "learning_rate=8e-3", "num_generations=32", "lora.rank=8"]
    command("train", *arguments, *game.get_overrides(tmp_path), *schedule, "output_dir=run")
    run = RunFolder(tmp_path / "run")
    scores = [row["score"] for row in list_rows(run)]
    assert sum(scores[-3:]) / 3 > sum(scores[:3]) / 3 + 0.2
    assert run.config()["algorithm"] == {"name": "CISPO", "_target_": "cispo.CISPO", "max_ratio": 2.0}


def test_documented_algorithms_state_survives_a_resume(documented_module, tmp_path):
    settings = {"algorithm": {"_target_": "cispo.CISPO"}, "decay_share": 0.0, "warmup_share": 0.0}
    expected = train_pair(tmp_path / "expected", steps=3, **settings)
    train_pair(tmp_path / "run", steps=2, **settings)
    run = train_pair(tmp_path / "run", steps=3, resume=True, **settings)
    assert read_adapters(run.adapters) == read_adapters(expected.adapters)
    assert [row["spread"] for row in list_rows(run)] == [row["spread"] for row in list_rows(expected)]


class TokenCounter(MAGRPO):
    def __init__(self, loss=lambda tokens: -tokens.log_probs):
        self.loss, self.sample_count = loss, torch.zeros(())

    def compute_token_loss(self, tokens):
        self.sample_count += (1 / tokens.sample_lengths).sum()
        return self.loss(tokens)

    def get_state(self):
        return {"sample_count": self.sample_count}


def score_constant(first, second):
    return [0.0]


def test_live_instance_with_its_own_loss_receives_tied_samples(tmp_path):
    for steps in (1, 2):
        algorithm = TokenCounter()
        run = train_pair(
            tmp_path, score_constant, algorithm=algorithm, kl_coef=0, steps=steps, resume=steps > 1
        )
        assert algorithm.sample_count == pytest.approx(steps * 2 * 2 * 4)
    assert run.config()["algorithm"]["name"] == "TokenCounter"


@pytest.mark.parametrize(
    ("loss", "message"),
    [(lambda tokens: tokens.log_probs.mean(), "one loss for each token"), (lambda _: {}[0], __file__)],
)
def test_faulty_loss_is_named(loss, message, tmp_path):
    error = game.get_training_error(tmp_path, algorithm={"_target_": TokenCounter, "loss": loss})
    assert "TokenCounter.compute_token_loss" in error and message in error
