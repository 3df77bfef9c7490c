"""`compare`, on run directories with chosen outcomes."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.interval_coverage import measure_coverage
from marl_support import analysis
from marl_support.analysis.comparison_output import format_cells, format_latex, format_markdown
from marl_support.analysis.comparison_statistics import estimate_difference, estimate_mean
from marl_support.errors import UserError
from marl_support.evaluation.episodes import compute_result
from marl_support.records.run import RunFolder, Summary
from marl_support.records.tree import Branch, Node, Tree
from tests.conftest import command


def write_run(path, wins, seed=0, fingerprint="shop", status="finished", has_success=True, **config):
    """A run that succeeds on the first `wins` of 20 scenarios."""
    branches = [Branch({}, float(n < wins), success=n < wins if has_success else None) for n in range(20)]
    trees = [Tree(index, [Node(0, {}, branches=[branch])]) for index, branch in enumerate(branches)]
    run = RunFolder(path)
    run.write_config({"seed": seed, "env": {"_target_": "task.Env"}, "eval": {"split": "test"}} | config)
    run.write_trees("trained", 4, trees)
    result = compute_result(trees, fingerprint)
    run.write_summary(Summary(status=status, eval={"trained": result}, env_fingerprint=fingerprint))


@pytest.fixture
def sweep(tmp_path):
    for mode, counts in (("aligned", [8, 10, 12]), ("cross", [17, 19, 18])):
        for seed, wins in enumerate(counts):
            write_run(tmp_path / "sweep" / mode / str(seed), wins, seed, joint_mode=mode)
    return tmp_path / "sweep"


def test_means_and_paired_difference(sweep):
    aligned, cross = analysis.compare(analysis.load(sweep)).rows
    assert (aligned.variant, aligned.is_baseline, aligned.difference) == ("joint_mode=aligned", True, None)
    assert aligned.seed_means == (0.4, 0.5, 0.6) and aligned.low < aligned.mean == 0.5 < aligned.high
    assert cross.difference == pytest.approx(0.4)
    assert cross.difference_low < 0.4 < cross.difference_high and cross.probability_better > 0.95


@pytest.mark.parametrize("baseline", ["joint_mode=cross", "cross", "cross/1"])
def test_baseline_is_found_by_name_value_or_directory(sweep, baseline):
    aligned, cross = analysis.compare(analysis.load(sweep), baseline).rows
    assert (
        cross.is_baseline and aligned.difference == pytest.approx(-0.4) and aligned.probability_better < 0.05
    )


def test_unknown_baseline_lists_the_variants(sweep):
    with pytest.raises(UserError, match="joint_mode=aligned; joint_mode=cross"):
        analysis.compare(analysis.load(sweep), "maac")


def test_unfinished_and_repeated_runs_are_left_out_and_named(sweep):
    write_run(sweep / "second_repeat", 0, seed=1, joint_mode="cross")
    write_run(sweep / "stopped", 0, seed=7, status="stopped", joint_mode="cross")
    comparison = analysis.compare(analysis.load(sweep))
    assert comparison.rows[1].seed_means == (0.85, 0.95, 0.9)
    assert all(
        any(word in note for note in comparison.notes) for word in ("repeat", "stopped", "Too few seeds")
    )


def test_one_seed_gives_no_interval(sweep):
    comparison = analysis.compare(analysis.load(sweep / "aligned/0", sweep / "cross/0"))
    cross = comparison.rows[1]
    assert cross.difference == pytest.approx(0.45)
    assert (cross.low, cross.difference_low, cross.probability_better) == (None, None, None)
    assert "at least 2" in comparison.notes[0]


def test_changed_environment_is_rejected_unless_it_was_swept(sweep):
    write_run(
        sweep / "other", 5, fingerprint="bank", joint_mode="cross", env={"_target_": "task.Env", "x": 1}
    )
    *_, other = analysis.compare(analysis.load(sweep)).rows
    assert (other.mean, other.difference) == (0.25, None)
    write_run(sweep / "other", 5, seed=3, fingerprint="edited", joint_mode="cross")
    with pytest.raises(UserError, match="env_fingerprint"):
        analysis.compare(analysis.load(sweep))
    assert analysis.compare(analysis.load(sweep), strict=False).rows[-1].difference is None


def test_validation_results_are_not_subtracted_from_test_results(sweep):
    write_run(sweep / "validation", 5, joint_mode="cross", eval={"split": "validation"})
    assert analysis.compare(analysis.load(sweep)).rows[-1].difference is None


def test_score_is_compared_when_a_task_has_no_success(tmp_path):
    write_run(tmp_path / "run", 5, has_success=False)
    assert analysis.compare(analysis.load(tmp_path)).metric == "score"
    with pytest.raises(UserError, match="metric=score"):
        analysis.compare(analysis.load(tmp_path), metric="success")


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_equal_outcomes_give_no_interval_of_zero_width(value):
    outcomes = np.full((5, 100), value)
    low, high = estimate_mean(outcomes, is_proportion=True).interval
    assert low <= value <= high and high - low == pytest.approx(0.037, abs=1e-3)
    difference = estimate_difference(outcomes, outcomes, is_proportion=True, same_seeds=True)
    assert difference.interval[1] > 0.02 and difference.probability_positive == 0.5
    assert estimate_mean(outcomes, is_proportion=False).interval is None
    low, high = estimate_difference(outcomes + 1, outcomes, is_proportion=False, same_seeds=True).interval
    assert low < 1 < high


@pytest.mark.parametrize("is_proportion", [True, False])
@pytest.mark.parametrize(("scenario_count", "seed_spread"), [(300, 0.5), (40, 0.0)])
def test_intervals_cover_when_seeds_or_scenarios_dominate(scenario_count, seed_spread, is_proportion):
    coverage = measure_coverage(5, scenario_count, 0.6, seed_spread, is_proportion, repeats=400)
    assert all(0.92 <= rate < 0.998 for rate in coverage)


def test_variant_names_stay_text_in_every_format(tmp_path):
    for index, name in enumerate(["a", r"<b>|50%_$\x$"]):
        write_run(tmp_path / str(index), 5 + index, note=name)
    comparison = analysis.compare(analysis.load(tmp_path))
    assert r"\<b>\|50%\_\$\\x\$" in format_markdown(comparison)
    assert r"\textless{}b\textgreater{}\textbar{}50\%\_\$\textbackslash{}x\$ & 1" in format_latex(comparison)
    assert format_cells(comparison)[2][3:5] == ["30.0", "+5.0"]
    assert len(analysis.write_comparison(comparison, tmp_path / "output")) == 5


def test_command_writes_tables_and_figures_without_overwriting(sweep, tmp_path, capsys):
    command("compare", f"run={sweep}", "baseline=cross")
    assert "-40.0" in capsys.readouterr().out
    assert pd.read_csv(sweep / "comparison/comparison.csv")["mean"].tolist() == pytest.approx([0.5, 0.9])
    assert (sweep / "comparison/comparison.pdf").read_bytes().startswith(b"%PDF")
    (own := tmp_path / "comparison.md").write_text("notes")
    with pytest.raises(SystemExit):
        command("compare", f"run={sweep}", f"output_dir={tmp_path}")
    assert own.read_text() == "notes"
