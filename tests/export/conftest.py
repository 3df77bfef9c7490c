import shutil

import pytest

from marl_support.policies.loaded_team import load_team
from marl_support.records.run import RunFolder
from tests.conftest import command


@pytest.fixture(scope="package")
def export_directory(tiny_run, tmp_path_factory):
    """An export that has been moved, of a run that has been deleted."""
    directory = tmp_path_factory.mktemp("export")
    run = shutil.copytree(tiny_run, directory / "run")
    command("export", f"run={run}", f"output_dir={directory / 'first'}", "merge_adapters=true")
    shutil.rmtree(run)
    return (directory / "first").rename(directory / "moved")


@pytest.fixture(scope="package")
def team(export_directory):
    return load_team(export_directory)


@pytest.fixture(scope="package")
def recorded_actions(tiny_run):
    """The role, prompt and greedy action of each step in the run's final evaluation."""
    nodes = [node for tree in RunFolder(tiny_run).trees("trained") for node in tree.nodes]
    return [
        (role, prompt, node.samples[role][0].text) for node in nodes for role, prompt in node.prompts.items()
    ]
