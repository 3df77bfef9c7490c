"""Which runs are averaged, and which are kept apart."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from marl_support.analysis import compare_runs, load, over_seeds
from marl_support.records.run import Result, RunFolder, SettingChange, Summary
from tests.analysis.samples import update_summary, write_run, write_sweep

SUPPORT, CUSTOM = "marl_support.envs.support.SupportEnv", "marl_support.envs.custom.CustomEnv"


def get_bars(runs, team):
    (bars,) = (
        trace for trace in compare_runs(runs).data if trace.type == "bar" and trace.name.startswith(team)
    )
    return {group.replace("<br>", " "): round(float(x), 6) for group, x in zip(bars.y, bars.x, strict=True)}


def write_evaluation(path, success, fingerprint=None, **env):
    directory = RunFolder(path)
    directory.write_config({"team": "novice", "against": None, "env": {"_target_": SUPPORT, **env}})
    results = {"team": Result(success, 0.5, 60, env_fingerprint=fingerprint)}
    directory.write_summary(Summary(status="finished", eval=results))


def test_sweep_is_grouped_by_the_settings_that_differ(tmp_path):
    runs = load(write_sweep(tmp_path))
    assert list(runs.groups.values()) == ["joint_mode=aligned"] * 2 + ["joint_mode=cross"] * 2
    assert runs.varied == ["joint_mode", "tree.width"]
    first = over_seeds(runs, "score").iloc[0]
    assert first[["mean", "min", "max", "count"]].tolist() == pytest.approx([0.55, 0.5, 0.6, 2])
    assert list(get_bars(runs, "trained").values()) == [0.85, 0.85]


def test_different_fingerprints_are_not_averaged(tmp_path):
    for seed, fingerprint in enumerate(["a" * 64, "b" * 64]):
        update_summary(
            write_run(tmp_path / str(seed), shift=seed / 10, seed=seed), env_fingerprint=fingerprint
        )
    runs = load(tmp_path)
    assert over_seeds(runs, "score")["count"].max() == 1
    assert sorted(get_bars(runs, "trained").values()) == [0.8, 0.9]
    assert list(runs.groups.values()) == ["env_fingerprint=aaaaaaaa", "env_fingerprint=bbbbbbbb"]


@pytest.mark.parametrize("fingerprints", [(None, None), ("a", "b"), (None, "a")])
def test_evaluations_on_an_edited_file_are_not_averaged(tmp_path, fingerprints):
    for name, success, fingerprint in zip("xy", (0.6, 0.55), fingerprints, strict=True):
        write_evaluation(tmp_path / name, success, fingerprint, policy="p.yaml")
    assert sorted(get_bars(load(tmp_path), "novice").values()) == [0.55, 0.6]


def test_format_1_seeds_share_a_file_only_if_their_baselines_agree(tmp_path):
    for seed, success in enumerate([0.5, 0.5, 0.4]):
        directory = write_run(tmp_path / str(seed), seed=seed, env={"tickets": "tickets.csv"})
        update_summary(directory, baselines={"novice": Result(success, 0.5, 2)})
    first, second, third = load(tmp_path).groups.values()
    assert first == second != third


def test_changed_input_file_names_its_group(tmp_path):
    for seed in range(2):
        update_summary(
            write_run(tmp_path / str(seed), seed=seed), input_hashes={"external.mode": str(seed) * 64}
        )
    assert load(tmp_path).groups["1"] == "sha256(external.mode)=11111111"


def test_result_from_before_the_environment_changed_is_not_averaged(tmp_path):
    for seed, fingerprint in enumerate([None, "new"]):
        directory = write_run(tmp_path / str(seed), seed=seed)
        results = {
            "untrained": Result(seed / 2, 0.0, 2, env_fingerprint=fingerprint),
            "trained": Result(0.8, 0.7, 2, env_fingerprint="new"),
        }
        update_summary(directory, eval=results, env_fingerprint="new")
    runs = load(tmp_path)
    assert get_bars(runs, "trained") == {"all runs": 0.8}
    assert sorted(get_bars(runs, "untrained").values()) == [0.0, 0.5]


def test_groups_name_the_environment_and_no_run_is_dropped(tmp_path):
    write_run(tmp_path / "a", max_new_tokens=24, env={"_target_": SUPPORT})
    custom = write_run(tmp_path / "b", max_new_tokens=6, env={"_target_": CUSTOM})
    update_summary(custom, eval={"trained": Result(None, 0.3, 2)}, baselines={})
    runs = load(tmp_path)
    assert get_bars(runs, "trained") == {"env=support": 0.7, "env=custom": 0.3}
    assert not compare_runs(runs).layout.shapes, "The baseline of one environment spans the other."
    (bars,) = compare_runs(runs, "success").select_traces(lambda trace: trace.name.startswith("trained"))
    assert list(bars.text) == ["", "no success defined"]


def test_reward_part_of_one_environment_is_not_zero_in_another(tmp_path):
    write_run(tmp_path / "a", env={"_target_": SUPPORT})
    write_run(tmp_path / "b", env={"_target_": CUSTOM}).append_metrics(
        {"phase": "train", "step": 4, "parts/x": 1}
    )
    assert set(over_seeds(load(tmp_path), "parts/x")["group"]) == {"env=custom"}


def test_repeated_seed_counts_once(tmp_path):
    update_summary(write_run(tmp_path / "0", shift=-0.3, seed=1), status="stopped")
    for job, seed in ((1, 0), (2, 1)):
        write_run(tmp_path / str(job), shift=seed / 10, seed=seed)
    runs = load(tmp_path)
    assert runs.duplicates == {"0": "2"}
    assert over_seeds(runs, "score").iloc[0][["mean", "count"]].tolist() == pytest.approx([0.55, 2])
    assert get_bars(runs, "trained") == {"all runs": 0.85}
    assert set(runs.results["run"]) == set("012")


def test_export_is_not_loaded_as_another_run(tmp_path):
    write_run(tmp_path / "run")
    (write_run(tmp_path / "export").path / "export.json").write_text("{}")
    assert list(load(tmp_path).directories) == ["run"]


def test_setting_changed_on_resume_is_not_grouped_with_its_last_value(tmp_path):
    write_run(tmp_path / "0", learning_rate=0.1)
    changes = [SettingChange("learning_rate", 1, 0.3, 0.2), SettingChange("learning_rate", 2, 0.2, 0.1)]
    update_summary(write_run(tmp_path / "1", seed=1, learning_rate=0.1), setting_changes=changes)
    assert load(tmp_path).groups["1"] == "learning_rate=0.3 to step 1, then 0.2 to step 2, then 0.1"


def test_baselines_of_different_tasks_are_not_averaged(tmp_path):
    for task, success in (("easy", 1.0), ("hard", 0.4)):
        directory = write_run(tmp_path / task, task=task)
        directory.write_summary(replace(directory.summary(), baselines={"novice": Result(success, 0.5, 2)}))
    (markers,) = compare_runs(load(tmp_path)).select_traces({"name": "novice"})
    assert dict(zip(markers.y, markers.x, strict=True)) == {"task=easy": 1.0, "task=hard": 0.4}


def test_format_1_run_fills_every_table():
    runs = load(Path(__file__).parents[1] / "fixtures" / "format_1")
    assert runs.results["team"].tolist() == ["untrained", "warm start", "trained", "novice", "expert"]
    assert runs.results["env_fingerprint"].nunique() == 1
    assert len(runs.trees) == 8
    assert all(len(getattr(runs, name)) for name in ("metrics", "nodes", "samples", "branches", "parts"))
