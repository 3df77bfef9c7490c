import csv
import subprocess
import sys

import pandas as pd
import pytest

from marl_support.analysis import TreeView, compare_runs, export_csv, learning_curves, load, over_seeds
from marl_support.analysis.paths import find_added_lines, get_advantage
from marl_support.errors import UserError
from marl_support.records.tree import Branch, Node, Tree
from tests.analysis.samples import FORMULA, HOSTILE, fork, make_single_tree, write_run, write_sweep


def test_load_builds_every_table(tmp_path):
    runs = load(write_run(tmp_path).path)
    (tree,) = runs.trees.query("leaves == 2").itertuples()
    assert (tree.step, tree.outcome, tree.task, tree.penalties) == (2, "mixed", "billing", ["violation"])
    assert (tree.causes, tree.faulty_roles) == (["wrong remedy"], ["support"])
    assert (tree.success, tree.score, tree.spread) == (0.5, 0.375, 1.25)
    query = f"tree == {tree.tree}"
    assert runs.nodes.query(query)["added"].tolist() == ["", "Support: close credit", "Support: close refund"]
    assert runs.samples.query(query).dropna()["advantage"].tolist() == [1.0, -1.0]
    assert runs.branches.query(query)["value"].tolist() == [1.0, -0.25, 1.0, -0.25]
    assert runs.parts.groupby("part")["value"].sum().to_dict() == {
        "penalty/violation": -0.25,
        "resolution": 1,
    }
    assert runs.metrics["parts/penalty/violation"].tolist() == [0, -0.125, 0]
    assert runs.results["stage"].tolist() == ["warm_start", "trained", "expert"]
    assert runs.tree(tree.tree).tree.nodes == fork().nodes


def test_tables_are_consistent_during_a_live_run(tmp_path):
    directory = write_run(tmp_path)
    runs = load(tmp_path)
    count = len(runs.trees)
    directory.write_trees("train", 4, [fork()])
    with directory.metrics_file.open("a") as file:
        file.write('{"phase": "tra')
    assert runs.samples["tree"].nunique() == count
    assert runs.metrics["step"].tolist() == [1, 2, 3]


def test_failed_calls_and_excluded_trees_are_not_failures(tmp_path):
    failed = Tree(0, [Node(0, {"support": "Ticket"}, failed=True)])
    write_run(tmp_path).write_trees(
        "train", 9, [failed, make_single_tree("text", 0.3), make_single_tree("text", 0.0, excluded=True)]
    )
    trees = load(tmp_path).trees.query("step == 9")
    assert trees["outcome"].tolist() == ["call failed", "scored", "excluded"]
    assert trees["success"].isna().all()
    assert trees["score"].isna().tolist() == [True, False, True]


def make_chain(*prompts):
    nodes = [
        Node(0, prompt, branches=[Branch({}, 0.0, child=index + 1)]) for index, prompt in enumerate(prompts)
    ]
    nodes[-1].branches[0].child = None
    return Tree(0, nodes)


def test_added_lines_follow_each_role_and_count_repeats():
    tree = make_chain({"a": "x"}, {"b": "x\ny"}, {"a": "x\nx\nz"}, {"a": "z\nnew\nx"})
    assert find_added_lines(tree) == [{"a": []}, {"b": [1]}, {"a": [1, 2]}, {"a": [1]}]


def test_first_prompt_of_a_role_is_compared_with_the_root():
    tree = make_chain({"a": "x"}, {"a": "x\nalert"}, {"b": "x\nalert\ndraft"})
    assert find_added_lines(tree)[2] == {"b": [1, 2]}


def test_branch_without_advantage_uses_mean_of_its_samples():
    root = fork().nodes[0]
    root.branches[1].advantage = None
    assert get_advantage(root, root.branches[1]) == -1.0


def test_curve_has_a_band_over_seeds(tmp_path):
    low, high, line = learning_curves(load(write_sweep(tmp_path)), "score").data[:3]
    assert (low.y[0], line.y[0], high.y[0]) == pytest.approx((0.5, 0.55, 0.6))


def test_long_curves_are_averaged_into_bins(tmp_path):
    runs = load(write_run(tmp_path).path)
    assert over_seeds(runs, "score", points=2)["mean"].tolist() == pytest.approx([0.3, 0.6])
    assert over_seeds(runs, "score", points=2)[["step", "last_step"]].values.tolist() == [[1, 2], [3, 3]]


def test_plot_labels_are_escaped(tmp_path):
    for job, name in enumerate(["<a href='x'>y</a>", "plain"]):
        write_run(tmp_path / str(job), note=name)
    for figure in (learning_curves(load(tmp_path), "score"), compare_runs(load(tmp_path))):
        labels = [str(label) for trace in figure.data for label in (trace.name, *trace.y)]
        assert any("&lt;a" in label for label in labels)
        assert not any("<a" in label for label in labels)


def test_invalid_arguments_raise_user_errors(tmp_path):
    with pytest.raises(UserError, match="no run in"):
        load(tmp_path / "missing")
    runs = load(write_run(tmp_path).path)
    with pytest.raises(UserError, match="The metrics are: score"):
        learning_curves(runs, "scor")
    with pytest.raises(UserError, match="There are 8 trees"):
        runs.tree(8)


@pytest.mark.parametrize("text", [FORMULA, "+1+1", "-1+1", "@SUM(A1)", "\t=1", "\r\n=1"])
def test_export_csv_escapes_formulas(tmp_path, text):
    table = pd.DataFrame({"text": [text, 'a,"b"\r=1'], FORMULA: [-0.5, 1.0]})
    with export_csv(table, tmp_path / "table.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [["text", f"'{FORMULA}"], [f"'{text}", "-0.5"], ['a,"b"\r=1', "1.0"]]


def test_tree_view_renders_an_outline_and_escaped_html():
    view = TreeView(fork(task=HOSTILE))
    assert "+ support: 'close refund' (reward +0.00, advantage -1.00)" in repr(view)
    assert view._repr_html_().count("<") == 2
    assert "<img" not in view.html()


def test_analysis_does_not_import_torch():
    check = "import sys, marl_support.cli.report, marl_support.cli.play; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
