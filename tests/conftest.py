import os
import sys
import tempfile
from unittest import mock

import pytest

from marl_support.cli.main import main
from marl_support.config.invocation import parse_overrides

os.environ.update(
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    GRADIO_ANALYTICS_ENABLED="False",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
)
os.environ.pop("WANDB_API_KEY", None)
_cache = tempfile.TemporaryDirectory(prefix="marl-support-tests-")
os.environ["MARL_SUPPORT_CACHE"] = os.environ.get("MARL_SUPPORT_TEST_CACHE", _cache.name)

# Overrides for a run of a few seconds on the support environment.
TINY = [
    "model=nano",
    "nano.width=32",
    "nano.layers=2",
    "nano.vocabulary=800",
    "nano.steps=60",
    "nano.examples=4",
    "nano.learning_rate=1e-2",
    "lora.rank=4",
    "max_new_tokens=24",
    "warm_start.steps=2",
    "warm_start.episodes=4",
    "steps=2",
    "merge_decisions=false",
    "kl_coef=0.02",
    "trees_per_step=4",
    "eval.episodes=8",
    "eval.every=2",
    "eval.every_episodes=4",
    "wandb.mode=disabled",
]


def command(name, *overrides):
    """Run `marl-support NAME overrides` in this process."""
    with mock.patch.object(sys, "argv", ["marl-support", name, *map(str, overrides)]):
        main()


def get_error(capsys, name, *overrides):
    """The one line with which `marl-support NAME overrides` is rejected."""
    with pytest.raises(SystemExit) as raised:
        command(name, *overrides)
    lines = capsys.readouterr().err.splitlines()
    assert raised.value.code == 2 and lines[-1].startswith("error: ")
    return lines[-1]


def to_keywords(*overrides):
    """Command-line overrides as keywords for the Python API."""
    return {each.key_or_group: each.value() for each in parse_overrides(list(map(str, overrides)))}


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """The path of a finished run. Tests share it, so they must not change it."""
    directory = tmp_path_factory.mktemp("tiny") / "run"
    command("train", *TINY, f"output_dir={directory}")
    return directory
