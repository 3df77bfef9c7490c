"""The environment of docs/environments.md, outside the package, through every interface."""

import importlib
import sys

import pytest

from marl_support import UserError, analysis, evaluate_team, train_team
from marl_support.records.run import RunFolder
from tests.conftest import TINY, command, to_keywords
from tests.server.harness import start_server
from tests.snippets import read_blocks, read_commands

PAGE = "docs/environments.md"
RUN = "runs/warehouse"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("project")
    (directory / "warehouse.py").write_text(read_blocks(PAGE, "python")[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        train, *_ = read_commands(PAGE)
        command(*train, *TINY, "steps=15", "trees_per_step=8", "eval.episodes=40", "learning_rate=1e-2")
        patch.syspath_prepend(directory)
        yield directory
    del sys.modules["warehouse"]


def test_training_reaches_the_expert_and_reports_the_tasks_own_roles(project):
    summary = RunFolder(RUN).summary()
    assert summary.roles == ["scout", "picker"] and summary.baselines["expert"].success == 1
    assert summary.eval["trained"].success > summary.baselines["novice"].success
    assert "bin" in analysis.load(RUN).trees.columns
    report = (project / RUN / "report.html").read_text()
    assert "picker" in report and "supervisor" not in report


def test_evaluation_has_the_tasks_labels_rates_and_causes(project, capsys):
    with pytest.raises(UserError, match="trust_code=true"):
        evaluate_team(RUN)
    command(*read_commands(PAGE)[1], "eval.episodes=40")
    printed = capsys.readouterr().out
    assert "bin=D" in printed and "hints" in printed and "Failures: wrong bin" in printed


def test_served_evaluation_equals_the_in_process_one(project):
    settings = {"team": RUN, "trust_code": True, "eval": {"episodes": 40}}
    with start_server(*read_commands(PAGE)[2][1:], "+env.bin_count=4") as client:
        remote = evaluate_team(**settings, url=str(client.base_url))
    assert remote.evaluation == evaluate_team(**settings).evaluation
    assert remote.summary.eval["team"] == RunFolder(RUN).summary().eval["trained"]


def test_instance_is_stored_by_repr_and_resuming_asks_for_it(project):
    warehouse = importlib.import_module("warehouse").Warehouse
    run = train_team(**to_keywords(*TINY), env=warehouse(4), output_dir="live").output_directory
    assert RunFolder(run).config()["env"] == {"_target_": "repr:<warehouse.Warehouse object>"}
    with pytest.raises(UserError, match=r"env._target_ as a Python object.*Pass it again"):
        train_team(resume=True, output_dir=run, steps=3)
    assert train_team(resume=True, output_dir=run, steps=3, env=warehouse(4)).summary.steps == 3
    assert evaluate_team(run, env=warehouse(4), eval={"episodes": 2}).summary.eval["team"].episodes == 2


def test_exception_in_the_environment_is_one_line_with_the_users_file(project):
    with pytest.raises(UserError, match=r"warehouse.Warehouse raised IndexError.*warehouse.py, line \d+"):
        evaluate_team(env={"_target_": "warehouse.Warehouse", "bin_count": 0})


def test_turn_order_that_the_environment_ignores_is_rejected(project):
    with pytest.raises(UserError, match="turn_order=simultaneous has no effect"):
        evaluate_team(env={"_target_": "warehouse.Warehouse"}, turn_order="simultaneous")
