"""`marl-support export` and `load_team`."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer

from marl_support import evaluate_team, train_team
from marl_support.errors import UserError
from marl_support.policies.export import export_team
from marl_support.policies.loaded_team import load_team
from marl_support.records.run import RunFolder
from tests.conftest import get_error

FORMAT_1_RUN = Path(__file__).parents[1] / "fixtures" / "format_1"


def read_text_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file() and path.suffix != ".safetensors")
    return "".join(path.read_text() for path in files)


def test_moved_export_and_run_repeat_recorded_actions(team, tiny_run, recorded_actions):
    for loaded in (team, load_team(tiny_run)):
        for role, prompt, action in recorded_actions[:6]:
            assert loaded.generate(role, prompt) == action
            assert loaded[role]([{"role": "user", "content": prompt}]) == action


def test_evaluation_of_export_equals_stored_result(export_directory, tiny_run, tmp_path):
    expected = RunFolder(tiny_run).summary().eval["trained"]
    result = evaluate_team(export_directory, eval={"episodes": expected.episodes}, output_dir=tmp_path)
    actual = result.summary.eval["team"]
    assert (actual.success, actual.score) == pytest.approx((expected.success, expected.score))


def test_export_has_prompts_grammar_and_model_card(export_directory, team, tiny_run):
    prompts = export_directory / "prompts" / "support"
    assert (prompts / "grammar.lark").read_text() == team["support"].grammar
    assert "{prompt}" in (prompts / "template.txt").read_text()
    assert team.generate("support", (prompts / "example.txt").read_text())
    result = RunFolder(tiny_run).summary().eval["trained"]
    assert f"| trained | {result.success:.1%} |" in (export_directory / "README.md").read_text()
    assert not (export_directory / "rollouts").exists()
    stored_inputs = sorted(path.name for path in tiny_run.glob("inputs/*/*"))
    assert sorted(path.name for path in export_directory.glob("inputs/*/*")) == stored_inputs


@torch.no_grad()
def test_model_card_code_plain_peft_and_merged_model_agree(export_directory, monkeypatch):
    monkeypatch.chdir(export_directory)
    namespace = {"prompt": "Hello"}
    for code in re.findall(r"```python\n(.*?)```", Path("README.md").read_text(), re.DOTALL):
        exec(code, namespace)
    inputs = AutoTokenizer.from_pretrained("merged/support")("Hello there", return_tensors="pt")
    expected = namespace["model"](**inputs).logits
    for model in (
        AutoPeftModelForCausalLM.from_pretrained("adapters/support"),
        AutoModelForCausalLM.from_pretrained("merged/support"),
    ):
        torch.testing.assert_close(model(**inputs).logits, expected, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(
        AutoModelForCausalLM.from_pretrained("base")(**inputs).logits, expected, atol=1e-3
    )


def test_generation_options(team, recorded_actions):
    role, prompt, _ = recorded_actions[0]
    assert team.generate(role, prompt, grammar='start: "one, two"') == "one, two"
    assert team.generate(role, prompt, grammar='start: "one, two"', stop_strings=[","]) == "one"
    samples = [team.generate(role, prompt, grammar=None, temperature=2, seed=seed) for seed in (1, 2, 1)]
    assert samples[0] == samples[2] != samples[1]
    assert team[role].generate_batch([prompt, "Hi"]) == [team[role](prompt), team[role]("Hi")]


@pytest.mark.parametrize(
    ("role", "prompt", "options", "message"),
    [
        ("intern", "Hi", {}, "no model for 'intern'"),
        ("support", [], {}, "A prompt is a string"),
        ("support", [{"role": "user"}], {}, "A prompt is a string"),
        ("support", "Hi", {"temprature": 1}, "temprature"),
        ("support", "Hi", {"grammar": "start: missing"}, "grammar"),
    ],
)
def test_generate_raises_on_invalid_argument(team, role, prompt, options, message):
    with pytest.raises(UserError, match=message):
        team.generate(role, prompt, **options)


def test_export_raises_on_used_directory_or_damaged_run(capsys, export_directory, tmp_path):
    assert "not empty" in get_error(
        capsys, "export", f"run={export_directory}", f"output_dir={export_directory}"
    )
    assert "not a training run" in get_error(
        capsys, "export", f"run={tmp_path}", f"output_dir={tmp_path}/out"
    )
    assert "output_dir" in get_error(capsys, "export", f"run={export_directory}")
    damaged = shutil.copytree(export_directory, tmp_path / "damaged")
    (damaged / "adapters" / "manager" / "adapter_model.safetensors").unlink()
    assert "not a complete adapter" in get_error(
        capsys, "export", f"run={damaged}", f"output_dir={tmp_path}/out"
    )
    assert [path.name for path in tmp_path.iterdir()] == ["damaged"]


def test_format_1_run_is_exported_and_loaded(tmp_path):
    export = export_team(FORMAT_1_RUN, tmp_path)
    assert load_team(export).generate("manager", "Hi") == load_team(FORMAT_1_RUN).generate("manager", "Hi")
    assert (export / "prompts" / "manager" / "grammar.lark").exists()


def test_export_of_custom_task_needs_no_code_data_or_local_model(tiny_run, tmp_path):
    model = shutil.copytree(tiny_run / "base", tmp_path / "my model")
    rows = [{"prompt": f"Confidential row {index}"} for index in range(4)]
    env = {"dataset": rows, "formatters": [lambda row: row["prompt"]], "reward": lambda completions: [1.0]}
    run = train_team(
        env=env, model={"name": str(model)}, steps=1, trees_per_step=2, max_new_tokens=4,
        wandb={"mode": "disabled"}, output_dir=tmp_path / "run",
    ).output_directory  # fmt: skip
    expected = load_team(run).generate("agent_0", "Hello")
    export = export_team(run, tmp_path / "export")
    shutil.rmtree(run)
    shutil.rmtree(model)
    assert load_team(export).generate("agent_0", "Hello") == expected
    assert (export / "prompts" / "agent_0" / "template.txt").read_text() == "{prompt}"
    assert json.loads((export / "export.json").read_text())["roles"][0]["base_model"].startswith("./models/")
    assert "Confidential" not in read_text_files(export)
    assert "have not been evaluated" in (export / "README.md").read_text()
