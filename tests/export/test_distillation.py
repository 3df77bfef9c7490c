"""Log an API team, warm-start from the log, train, export, serve, and evaluate over HTTP."""

import shutil

import pytest

from marl_support import evaluate_team, train_team
from marl_support.envs.support import SupportEnv, parse
from marl_support.evaluation.episodes import run_episodes
from marl_support.policies.base import make_scripted_team
from marl_support.records.run import RunFolder
from marl_support.rollout.env_runner import EnvRunner
from marl_support.server.process import start_server_process
from tests.conftest import TINY, command, to_keywords
from tests.llm.mock_server import run_mock_server

EPISODE_COUNT = 12


def map_prompts_to_expert_json(split):
    runner = EnvRunner(SupportEnv())
    return {
        prompt: parse(node.samples[role][0].text, role).model_dump_json(exclude_none=True)
        for tree in run_episodes(
            runner, make_scripted_team(runner.env, "expert"), range(EPISODE_COUNT), split
        )
        for node in tree.nodes
        for role, prompt in node.prompts.items()
    }


@pytest.mark.slow
def test_distilled_team_gives_same_result_over_http(tmp_path):
    actions = map_prompts_to_expert_json("validation")
    with run_mock_server() as teacher_server:
        teacher_server.respond = lambda request: actions[request.prompt]
        teacher = evaluate_team(
            "api",
            api=teacher_server.settings(),
            eval={"episodes": EPISODE_COUNT, "split": "validation"},
            conversations="successful",
            output_dir=tmp_path / "teacher",
        )
    assert teacher.summary.eval["team"].success == 1.0

    log = RunFolder(teacher.output_directory).conversations_file
    overrides = [*TINY, f"warm_start.dataset={log}", "warm_start.steps=12", f"output_dir={tmp_path / 'run'}"]
    run = train_team(**to_keywords(*overrides))
    losses = [
        row["warm_start/support/loss"]
        for row in RunFolder(run.output_directory).metrics()
        if "warm_start/support/loss" in row
    ]
    assert sum(losses[-5:]) < sum(losses[:5])
    expected = run.summary.eval["trained"]

    command("export", f"run={run.output_directory}", f"output_dir={tmp_path / 'export'}")
    shutil.rmtree(run.output_directory)
    with start_server_process(f"team={tmp_path / 'export'}") as server:
        api = {"base_url": f"{server.url}/v1", "model": "team"}
        served = evaluate_team(
            "api", api=api, eval={"episodes": expected.episodes}, output_dir=tmp_path / "http"
        )
    actual = served.summary.eval["team"]
    assert (actual.episodes, actual.errors) == (expected.episodes, 0)
    assert (actual.success, actual.score) == pytest.approx((expected.success, expected.score))
