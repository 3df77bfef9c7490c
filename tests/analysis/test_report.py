import itertools
import json
import re
import shutil
from pathlib import Path
from random import Random

import pytest

import marl_support.analysis
from marl_support.analysis import load
from marl_support.analysis.report import write_report
from marl_support.envs.conflictbench import ConflictBench
from marl_support.envs.support import SupportEnv
from marl_support.errors import UserError
from marl_support.records.run import Difference, Result, RunFolder, Summary
from tests.analysis.samples import (
    FORMULA,
    HOSTILE,
    fork,
    make_single_tree,
    update_summary,
    write_run,
    write_sweep,
)
from tests.conftest import command


def read_data(report):
    return json.loads(re.search('<script id="data".*?>(.*?)</script>', report.read_text("utf-8"))[1])


def read_visible_text(report):
    body = re.search("<main>(.*?)</main>", report.read_text("utf-8"), re.DOTALL)[1]
    return " ".join(re.sub("<[^>]+>", " ", body).split())


def test_report_holds_every_tree_that_fits_and_the_largest_change_first(tmp_path):
    data = read_data(write_report(write_run(tmp_path).path))
    assert len(data["trees"]) == sum(step["trees"] for step in data["steps"]) == 8
    assert data["pairs"][0]["title"] == "score +1.00 · scenario 0"
    assert [column["team"] for column in data["pairs"][0]["columns"]] == ["warm start", "trained"]


def test_sample_keeps_worst_trees_and_rare_labels_and_counts_every_failure(tmp_path):
    directory, rng = write_run(tmp_path), Random(0)
    max_bytes = write_report(tmp_path).stat().st_size + 60_000
    for step in range(10, 20):
        trees = [
            make_single_tree(rng.randbytes(500).hex(), n / 30, n > 9, cause_kind="x" * (n < 10))
            for n in range(30)
        ]
        directory.write_trees("train", step, trees)
    extremes = [make_single_tree("low", -1.0), make_single_tree("high", 1.0)]
    directory.write_trees("train", 20, [*extremes, fork(task="rare")])
    directory.write_trees("train", 21, [make_single_tree(rng.randbytes(100_000).hex(), 0.0)])
    report = write_report(tmp_path, max_bytes)
    data = read_data(report)
    assert report.stat().st_size <= max_bytes
    assert len(data["trees"]) < 100
    assert {tree["step"] for tree in data["trees"] if tree["score"] == 0} >= set(range(10, 20))
    assert any(tree["labels"].get("task") == "rare" for tree in data["trees"])
    assert sum(step["causes"].get("x", 0) for step in data["steps"]) == 100


def test_run_without_results_is_reported(tmp_path):
    RunFolder(tmp_path).write_summary(Summary())
    assert not any(read_data(write_report(tmp_path)).values())
    assert "Still running" in read_visible_text(tmp_path / "report.html")


def test_task_without_success_is_compared_by_score(tmp_path):
    directory = RunFolder(tmp_path)
    directory.write_summary(Summary(eval={"team": Result(None, 0.4, 1)}))
    directory.write_trees("team", 0, [make_single_tree("text", 0.4)])
    (chart,) = read_data(write_report(tmp_path))["figures"]
    assert chart["figure"]["layout"]["title"]["text"] == "Held-out score"
    assert "Success" not in read_visible_text(tmp_path / "report.html")


@pytest.mark.parametrize(
    "team_names", [{}, {"team": "runs/nano", "against": "expert"}], ids=["format 1", "format 2"]
)
def test_evaluation_report_names_its_teams_and_claims_no_training(tmp_path, team_names):
    directory = RunFolder(tmp_path / "e")
    unused_settings = {} if team_names else {"model": {"name": "SmolLM2"}}
    directory.write_config({"team": "runs/nano", "against": "expert", **unused_settings})
    results = {"team": Result(0.4, 0.4, 30, (0.3, 0.6)), "against": Result(1.0, 1.0, 30, (0.9, 1.0))}
    gain = Difference("success", -0.6, (-0.7, -0.4), 30)
    version = 2 if team_names else 1
    directory.write_summary(Summary(version, "finished", eval=results, gain=gain, team_names=team_names))
    for stage, success in (("team", False), ("against", True)):
        directory.write_trees(stage, 3, [make_single_tree("text", float(success), success)])
    report = write_report(directory.path)
    text, data = read_visible_text(report), read_data(report)
    assert "runs/nano minus expert: -60.0 points of success (95% interval -70.0 to -40.0" in text
    assert "runs/nano 40.0% 30.0% to 60.0%" in text
    assert not re.search("RL changed|SmolLM2|train", text)
    assert [tree["title"] for tree in data["trees"]] == ["expert · scenario 0", "runs/nano · scenario 0"]
    assert [column["team"] for column in data["pairs"][0]["columns"]] == ["expert", "runs/nano"]


def test_format_1_interval_of_zero_width_is_not_shown(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "format_1", tmp_path / "run")
    text = read_visible_text(write_report(tmp_path / "run"))
    assert "+0.0 points of success (the same on all 2 paired scenarios, which gives no interval)" in text


def test_gain_between_different_environments_is_not_shown(tmp_path):
    results = {stage: Result(0.5, 0.5, 2, env_fingerprint=stage) for stage in ("warm_start", "trained")}
    gain = Difference("success", 0.3, (0.1, 0.5), 2)
    update_summary(write_run(tmp_path), eval=results, gain=gain, env_fingerprint="trained")
    report = write_report(tmp_path)
    assert "RL changed" not in read_visible_text(report)
    assert "warm start (earlier environment)" in read_visible_text(report)
    assert not read_data(report)["pairs"]


def test_failed_and_repeated_runs_are_shown_as_such(tmp_path):
    update_summary(
        write_run(write_sweep(tmp_path) / "4", joint_mode="cross", tree={"width": 5}),
        status="failed",
        error="x raised",
    )
    text = read_visible_text(write_report(tmp_path))
    assert "4 (joint_mode=cross) · Failed: x raised." in text
    assert "It repeats the settings and seed of 2, and enters no mean." in text


def test_sweep_report_says_which_variant_is_better_and_how_surely(tmp_path):
    for job, (mode, seed) in enumerate(itertools.product(("base", "good", "same"), range(3))):
        success_count = (80 if mode == "good" else 40) + seed
        trees = [make_single_tree("text", 0.0, n < success_count, seed=n) for n in range(100)]
        write_run(tmp_path / str(job), mode=mode, seed=seed).write_trees("trained", 3, trees)
    text = read_visible_text(write_report(tmp_path))
    assert "mode=good is better than mode=base: +40.0 points of success." in text
    assert "mode=same cannot be told from mode=base" in text
    assert re.search(r"mode=good 3 100 81\.0 \(.+?\) \+40\.0 \(\+\d.+?\) &gt;0\.99", text)


def test_user_text_is_escaped(tmp_path):
    directory = update_summary(
        write_run(tmp_path, text=HOSTILE, note=HOSTILE), status="failed", error=HOSTILE
    )
    directory.append_metrics({"phase": "train", "step": 4, HOSTILE: 1})
    text = write_report(tmp_path).read_text("utf-8")
    assert "<script>window.hacked" not in text
    assert "<img src=x" not in text


def test_command_reports_and_exports_a_sweep_repeatedly(tmp_path):
    write_run(write_sweep(tmp_path) / "4", text=FORMULA)
    for _ in range(2):
        command("report", f"run={tmp_path}", "csv=true")
    assert {tree["run"] for tree in read_data(tmp_path / "report.html")["trees"]} == set("01234")
    assert f",'{FORMULA}," in (tmp_path / "tables" / "samples.csv").read_text("utf-8")


@pytest.mark.parametrize("name", ["report.html", "tables/trees.csv"])
def test_report_does_not_overwrite_a_users_file(tmp_path, name):
    path = write_run(tmp_path).path / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("my own notes")
    before = set(tmp_path.rglob("*"))
    with pytest.raises(UserError, match=f"{name} was not written by marl-support"):
        write_report(tmp_path, with_tables=True)
    assert path.read_text() == "my own notes"
    assert set(tmp_path.rglob("*")) == before


def test_training_run_writes_a_report_with_every_metric(tiny_run):
    data = read_data(tiny_run / "report.html")
    traces = [trace for chart in data["figures"] for trace in chart["figure"]["data"]]
    drawn = {trace["meta"]["metric"] for trace in traces if "meta" in trace}
    metrics = load(tiny_run).metrics.dropna(axis="columns", how="all")
    assert drawn == set(metrics.columns) - {"run", "group", "phase", "step"}
    assert not any(metric.startswith("warm_start") for metric in data["stage_by_metric"])
    assert data["pairs"]


def test_pages_spell_no_role_channel_or_label_of_a_task():
    words = set()
    for env in (SupportEnv(), ConflictBench()):
        words |= {*env.roles, *env.channels, *env.outside_speakers, *env.labels(env.start(0, "test"))}
    pattern = re.compile(rf"(?<![\w-])({'|'.join(words - {'task'})})(?![\w-])|labels\.task|\"task\"")
    for path in (Path(marl_support.analysis.__file__).parent / "pages").iterdir():
        assert not pattern.findall(path.read_text("utf-8")), path.name
