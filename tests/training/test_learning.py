from statistics import fmean

import pytest
from safetensors.torch import load_file

from marl_support.algorithms.magrpo import MAGRPO
from marl_support.records.run import RunFolder
from tests.conftest import command
from tests.training import game

SCHEDULE = ["steps=40", "learning_rate=8e-3", "checkpoint_every=100"]
GROUPS = ["num_generations=32", "trees_per_step=4", *SCHEDULE]
CRITICS = ["num_generations=32", "rollout_buffer_size=96", *SCHEDULE]
# Q - V means nothing until the critic has learned, so the actors go slowly.
CRITIC_FIRST = ["critic_learning_rate=1e-2", "learning_rate=3e-3", "steps=100", "rollout_buffer_size=192"]


def train_game(tmp_path, *overrides):
    command(
        "train", *game.get_overrides(tmp_path), "lora.rank=8", *overrides, f"output_dir={tmp_path / 'run'}"
    )
    return RunFolder(tmp_path / "run")


def assert_learns(run):
    scores = [row["score"] for row in run.metrics() if row["phase"] == "train"]
    assert fmean(scores[-3:]) > fmean(scores[:3]) + 0.2
    results = run.summary().eval
    assert results["untrained"].score < results["trained"].score == game.OPTIMUM
    for role in run.summary().roles:
        weights = load_file(run.adapters / role / "adapter_model.safetensors")
        assert all(
            tensor.abs().max() > 0
            for name, tensor in weights.items()
            if "lora_B" in name and "v_proj" in name
        )


@pytest.mark.parametrize(
    "overrides",
    [
        ["algorithm=magrpo", *GROUPS],
        ["algorithm=magrpo", *GROUPS, "joint_mode=cross", "num_generations=6", "trees_per_step=4"],
        ["algorithm=mareinforce", *GROUPS],
        ["algorithm=marloo", *GROUPS],
        ["algorithm=maremax", *GROUPS],
        ["algorithm=rejection_sampling", *GROUPS],
        ["algorithm=maac", *CRITICS],
        ["algorithm=iac", *CRITICS],
        ["algorithm=iac", *CRITICS, "critic_type=q", *CRITIC_FIRST],
    ],
    ids=lambda overrides: " ".join(one for one in overrides if one not in GROUPS + CRITICS + CRITIC_FIRST),
)
def test_every_algorithm_reaches_the_optimum_and_moves_every_adapter(tmp_path, overrides):
    assert_learns(train_game(tmp_path, *overrides))


class NegatedMAGRPO(MAGRPO):
    def compute_group_advantages(self, group):
        return [-advantage for advantage in super().compute_group_advantages(group)]


def test_same_check_fails_with_negated_advantages(tmp_path):
    run = train_game(tmp_path, *GROUPS, f"algorithm._target_={__name__}.NegatedMAGRPO")
    with pytest.raises(AssertionError):
        assert_learns(run)
    assert run.summary().eval["trained"].score <= run.summary().eval["untrained"].score
