"""Small tasks for env=custom, and helpers that train on them."""

import json
import string
from pathlib import Path
from unittest import mock

import pytest
from safetensors.torch import load_file

from marl_support import train_team
from marl_support.algorithms.registry import build_algorithm
from marl_support.config.composition import compose
from marl_support.config.env_factory import normalize_invocation
from marl_support.config.training_plan import plan_training
from marl_support.errors import UserError
from marl_support.records.run import RunFolder
from tests.conftest import TINY, to_keywords

FIXTURES = Path(__file__).parents[1] / "fixtures"
BASE_MODEL = FIXTURES / "format_1" / "base"
ROLES = ["first", "second"]
ROWS = [{"prompt": f"Word {index}:"} for index in range(6)]
KINDS = (string.ascii_lowercase, string.ascii_uppercase, string.punctuation)
OPTIMUM = 1.0


def format_prompt(item):
    return f"Go: {item['prompt']}"


def score_kinds(first, second, third):
    """Each of three roles must write one character of its own kind."""
    correct = [
        len(text) == 1 and text in kind for kind, (text,) in zip(KINDS, (first, second, third), strict=True)
    ]
    return [0.25 * (sum(correct) + all(correct))]


def get_overrides(directory, reward="tests.training.game.score_kinds"):
    dataset = directory / "game.jsonl"
    dataset.write_text("\n".join([json.dumps({"prompt": "write"})] * 6))
    return [
        *TINY,
        "env=custom",
        f"env.dataset={dataset}",
        f"env.eval_dataset={dataset}",
        f"env.formatters=[{','.join(['tests.training.game.format_prompt'] * 3)}]",
        f"env.reward={reward}",
        "warm_start.steps=0",
        "max_new_tokens=1",
        "eval.every=null",
    ]


def score_length(first, second):
    return [len(first[0] + second[0]) / 10]


def train_pair(output_directory, reward=score_length, env=None, **settings):
    """Train two roles on the fixture's base model. It takes about a second."""
    task = {"dataset": ROWS, "eval_dataset": ROWS[:3], "validation_dataset": ROWS[3:], "roles": ROLES}
    defaults = {
        "model.name": str(BASE_MODEL),
        "lora.rank": 2,
        "steps": 2,
        "trees_per_step": 2,
        "max_new_tokens": 3,
        "learning_rate": 0.02,
        "wandb.mode": "disabled",
    }
    task |= {"reward": reward, **(env or {})}
    with mock.patch("marl_support.api.write_report"):  # The report would take most of the time.
        result = train_team(**defaults | settings, env=task, output_dir=output_directory)
    return RunFolder(result.output_directory)


def get_training_error(output_directory, *arguments, **settings):
    with pytest.raises(UserError) as raised:
        train_pair(output_directory, *arguments, **settings)
    return str(raised.value)


def read_adapters(directory):
    """The bytes of each adapter's weights."""
    return {file.parent.name: file.read_bytes() for file in directory.glob("*/*.safetensors")}


def read_weights(run, adapter):
    return load_file(run.adapters / adapter / "adapter_model.safetensors")


def list_rows(run, phase="train"):
    return [row for row in run.metrics() if row["phase"] == phase]


def setup(*overrides):
    """The settings and the runner that `marl-support train overrides` would use."""
    plan = plan_training(normalize_invocation(compose("train", to_keywords(*overrides))), Path("unused"))
    return plan.settings, plan.runner


def make_algorithm(*overrides):
    return build_algorithm(setup(*overrides)[0])
