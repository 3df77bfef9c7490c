"""`train_team` and `evaluate_team` as a library: live objects, resuming, and no trace in the process."""

import logging
import random
import shutil
import signal
import subprocess
import sys
import threading

import hydra
import pytest
from hydra.core.global_hydra import GlobalHydra

import marl_support
from marl_support import UserError, evaluate_team, train_team
from marl_support.config.key_paths import replace_values
from marl_support.records.run import RunFolder
from tests.conftest import TINY, command, get_error, to_keywords
from tests.snippets import ROOT, read_blocks

ROWS = [{"prompt": f"topic {index}", "index": index} for index in range(40)]
SMALL = to_keywords(*TINY) | {"warm_start.steps": 0, "max_new_tokens": 2}
del SMALL["warm_start.episodes"], SMALL["warm_start.steps"], SMALL["eval.every"], SMALL["eval.every_episodes"]


def score_length(completions):
    return [len(text) / 10 for text in completions]


def score_randomly(completions):
    return [random.random() for _ in completions]


def read_adapters(directory):
    return {path.parent.name: path.read_bytes() for path in directory.glob("adapters/*/*.safetensors")}


def train_on_rows(output_directory, reward=score_length, **settings):
    env = {"dataset": ROWS[:8], "eval_dataset": ROWS[8:12], "reward": reward}
    return train_team(**SMALL | settings, env=env, output_dir=output_directory)


def test_readme_snippet_trains_two_roles(tmp_path, monkeypatch):
    (snippet,) = read_blocks("README.md", "python")
    assert len(snippet.splitlines()) <= 15
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    exec(snippet, namespace)
    summary = namespace["run"].summary
    assert len(read_adapters(namespace["run"].output_directory)) == len(summary.roles) == 2
    assert summary.eval["trained"].score > summary.eval["untrained"].score


def test_api_and_command_give_the_same_run(tiny_run, tmp_path):
    result = train_team(**to_keywords(*TINY), output_dir=tmp_path)
    assert result.output_directory == tmp_path and read_adapters(tmp_path) == read_adapters(tiny_run)
    assert evaluate_team(result, eval={"episodes": 8}).summary.eval["team"] == result.summary.eval["trained"]


def test_same_seed_gives_the_same_run_with_a_random_reward(tmp_path):
    for name in "ab":
        random.random()
        train_on_rows(tmp_path / name, score_randomly)
    assert read_adapters(tmp_path / "a") == read_adapters(tmp_path / "b")
    env = {"dataset": ROWS, "eval_dataset": ROWS, "reward": score_randomly}
    scores = {
        evaluate_team(tmp_path / "a", env=env, output_dir=tmp_path / name).summary.eval["team"].score
        for name in "cd"
    }
    assert len(scores) == 1


def test_calls_leave_the_process_as_they_found_it(tmp_path, llm_server):
    def describe_process():
        root = logging.getLogger()
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return handlers, root.level, list(root.handlers), list(sys.path), random.getstate()

    def list_threads():
        return {thread for thread in threading.enumerate() if "process_request" not in thread.name}

    before, threads = describe_process(), list_threads()
    train_on_rows(tmp_path / "run")
    api = {"base_url": llm_server.url, "model": "mock"}
    evaluate_team("api", api=api, env={"tasks": ["easy"]}, eval={"episodes": 1}, output_dir=tmp_path / "api")
    assert describe_process() == before and list_threads() <= threads
    assert not GlobalHydra.instance().is_initialized()


def test_call_works_inside_a_users_hydra_program(tmp_path):
    (tmp_path / "mine.yaml").write_text("count: 3\neval:\n  episodes: ${count}\n")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        result = evaluate_team(eval=hydra.compose("mine").eval, output_dir=tmp_path / "out")
        assert hydra.compose("mine").count == result.summary.eval["team"].episodes == 3


def test_default_output_directories_differ(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = {"dataset": ROWS[:8], "reward": score_length}
    assert len({train_team(**SMALL | {"steps": 0}, env=env).output_directory for _ in range(2)}) == 2


def test_importable_function_is_stored_by_path_and_resumes_without_it(tmp_path):
    train_on_rows(tmp_path)
    assert RunFolder(tmp_path).config()["env"]["reward"] == f"{__name__}.score_length"
    assert train_team(resume=True, output_dir=tmp_path, steps=3).summary.steps == 3


def test_lambda_is_stored_by_repr_and_resuming_asks_for_it(tmp_path):
    def make_reward():
        return lambda completions: score_length(completions)

    train_on_rows(tmp_path, make_reward())
    assert "<lambda>" in RunFolder(tmp_path).config()["env"]["reward"]
    with pytest.raises(UserError, match=r"env.reward as a Python object.*Pass it again"):
        train_team(resume=True, output_dir=tmp_path, steps=3)
    assert train_on_rows(tmp_path, make_reward(), resume=True, steps=3).summary.steps == 3


@pytest.mark.parametrize("path", ["os.system", f"{__name__}.subprocess.run", "run.planted.transition"])
def test_resuming_runs_no_stored_code_from_a_library_or_the_run(tiny_run, tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    run = RunFolder(shutil.copytree(tiny_run, tmp_path / "run"))
    (run.path / "planted.py").write_text("raise RuntimeError('imported')")
    run.write_config(replace_values(run.config(), {"external.mode": path}))
    with pytest.raises(UserError, match="trust_code=true"):
        train_team(resume=True, output_dir="run", steps=3)


def test_resumed_run_keeps_its_stored_settings_and_rejects_another_group(tiny_run, tmp_path, capsys):
    run = RunFolder(shutil.copytree(tiny_run, tmp_path / "run"))
    before, resume = run.config(), ("resume=true", f"output_dir={run.path}", "steps=3")
    assert "algorithm=magrpo, not algorithm=maac" in get_error(capsys, "train", *resume, "algorithm=maac")
    assert "rollout=default, not rollout=full" in get_error(capsys, "train", *resume, "rollout=full")
    command("train", *resume, "model=nano")
    assert {name for name, value in run.config().items() if before[name] != value} == {
        "steps",
        "resume",
        "output_dir",
    }


def test_resumed_sweep_runs_only_its_new_jobs(tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"prompt": "tea"}\n')
    sweep = tmp_path / "sweep"
    settings = [*(f"{name}={value}" for name, value in SMALL.items() if name != "steps"), "steps=1"]
    settings += [
        "env=custom",
        f"env.dataset={tmp_path / 'rows.jsonl'}",
        f"env.reward={__name__}.score_length",
    ]
    command("train", *settings, "-m", "kl_coef=0,0.1", "seed=0,1", f"output_dir={sweep}")
    before = {path: path.stat().st_mtime_ns for path in sweep.glob("*/summary.json")}
    command("train", "-m", *settings, "kl_coef=0,0.1", "seed=0,1,2", "resume=true", f"output_dir={sweep}")
    assert {path: path.stat().st_mtime_ns for path in before} == before
    configs = [RunFolder(path.parent).config() for path in sweep.glob("*/summary.json")]
    assert sorted((c["kl_coef"], c["seed"]) for c in configs) == [(k, s) for k in (0, 0.1) for s in range(3)]


@pytest.mark.parametrize("option", [[], ["-m"]])
def test_resuming_a_missing_run_is_rejected(option, tmp_path, capsys):
    assert "There is no run in" in get_error(
        capsys, "train", *option, "resume=true", f"output_dir={tmp_path / 'x'}"
    )


def test_sorted_dataset_is_sampled_as_a_whole(tmp_path, llm_server):
    env = {"dataset": ROWS[:1], "eval_dataset": ROWS, "reward": lambda completions, index: [float(index[0])]}
    api = {"base_url": llm_server.url, "model": "mock"}
    result = evaluate_team("api", api=api, env=env, eval={"episodes": 10}, output_dir=tmp_path).summary.eval[
        "team"
    ]
    assert (result.scenarios, result.split_size) == (10, 40) and 12 < result.score < 27


def test_importing_the_package_loads_no_dependency():
    code = "import sys, marl_support; print(sorted({'torch', 'hydra', 'pydantic'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "[]"
    assert all(callable(getattr(marl_support, name)) for name in marl_support.__all__)
