"""An offline W&B run, read back and compared with the dashboard."""

import json
import re
import subprocess
import sys

import pytest

from marl_support.analysis import load
from marl_support.analysis.dashboard import STEP, build_workspace, list_panel_keys
from marl_support.analysis.panels import TRANSCRIPTS, TREE, build_media
from marl_support.envs.support.actions import ROLES
from marl_support.records.tree import Node, Tree
from marl_support.training import tracking
from marl_support.training.settings import WandbSettings
from tests.analysis.samples import FORMULA, HOSTILE, fork
from tests.conftest import TINY, command
from tests.llm.configs import make_endpoint_overrides
from tests.llm.test_judge import give_marks


def read_wandb_run(*arguments):
    process = subprocess.run(
        [sys.executable, "-m", "wandb", "leet", *map(str, arguments)], capture_output=True
    )
    return json.loads(process.stdout)


def test_offline_run_logs_every_key_of_dashboard(tmp_path, llm_server, monkeypatch):
    monkeypatch.setenv("WANDB_DATA_DIR", str(tmp_path / "staging"))
    llm_server.respond = give_marks(4)
    run_directory = tmp_path / "run"
    settings = [
        *TINY,
        *make_endpoint_overrides("judge", "local", llm_server),
        "trees_per_step=16",
        "wandb.mode=offline",
    ]
    command("train", *settings, f"output_dir={run_directory}")
    stored = read_wandb_run("summary", run_directory / "wandb", "--keys", "*")
    logged = set(stored["history_keys"]) | set(stored["summary"])
    view = build_workspace("someone", "marl-support", "view", ROLES)
    expected = [
        name for section in view.sections for panel in section.panels for name in list_panel_keys(panel)
    ]
    patterns = [name if name.startswith("^") else f"^{re.escape(name)}$" for name in expected]
    assert [pattern for pattern in patterns if not any(re.search(pattern, key) for key in logged)] == []
    assert stored["summary"][TRANSCRIPTS]["nrows"] == 16
    assert stored["summary"][TREE]["_type"] == "html-file"

    history = read_wandb_run("history", run_directory / "wandb", "--keys", "score")
    on_disk = load(run_directory).metrics.query("phase == 'train'")
    assert history["axes"] == {"score": STEP}
    assert [[row[STEP], row["score"]] for row in history["rows"]] == on_disk[
        ["step", "score"]
    ].values.tolist()

    command("train", *settings, f"output_dir={run_directory}", "steps=3", "resume=true")
    resumed = read_wandb_run("history", run_directory / "wandb", "--keys", "score")
    assert resumed["run_id"] == stored["run_id"]
    assert [row[STEP] for row in resumed["rows"]] == [3]


def test_absent_reward_component_is_logged_as_zero(tmp_path):
    settings = WandbSettings(mode="offline", project="test", entity=None, trees_every=0)
    with tracking.open_wandb_run(settings, {}, tmp_path, "run", None) as run:
        tracking.log_metrics(run, {"phase": "train", "step": 1, "parts/penalty/late": -0.5})
        tracking.log_metrics(run, {"phase": "train", "step": 2})
    rows = read_wandb_run("history", tmp_path / "wandb", "--keys", "parts/*")["rows"]
    assert [row["parts/penalty/late"] for row in rows] == [-0.5, 0]


def test_dashboard_serialises_to_wandb_document():
    view = build_workspace("someone", "marl-support", "view", ["writer"])
    document = view._to_model().spec.model_dump_json(by_alias=True, exclude_none=True)
    for name in ("writer/tied_share", "expected_return", "judge/failures", TRANSCRIPTS, TREE):
        assert name in document


def test_command_lists_panels_and_requires_login(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("NETRC", str(tmp_path / "none"))
    command("dashboard", "dry_run=true", "roles=[writer]")
    assert "writer/kl" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        command("dashboard")
    assert "wandb login" in capsys.readouterr().err


def test_media_omit_failed_trees_and_keep_text_as_text():
    tree, failed = fork(task=HOSTILE), Tree(0, [Node(0, {}, failed=True)])
    tree.nodes[0].prompts["support"] = FORMULA
    shown = build_media([failed, tree])
    ((_, success, score, text),) = shown[TRANSCRIPTS].data
    assert (success, score) == (True, 1.0)
    assert text.startswith(f"'{FORMULA}\n[support] close credit")
    assert "<img" not in shown[TREE].html
    assert build_media([failed]) == {}
