"""Each backend takes real steps and writes the usual run directory."""

import json
from statistics import fmean

import pytest
from safetensors.torch import load_file

from marl_support.engine import loading
from tests.conftest import command
from tests.training.game import BASE_MODEL

COMLRL = ("backend=comlrl", "num_turns=2", "rollout_buffer_size=4", "max_new_tokens=8")


def list_updated_roles(run):
    """The roles whose adapters have left their start, where every B matrix is 0."""
    return {
        directory.name
        for directory in run.adapters.iterdir()
        for name, weight in load_file(directory / "adapter_model.safetensors").items()
        if "lora_B" in name and weight.any()
    }


@pytest.mark.filterwarnings("error:.*autograd kernel was not registered")
@pytest.mark.parametrize(
    ("settings", "roles"),
    [
        ((*COMLRL, "num_generations=3"), {"support", "supervisor", "manager"}),
        ((*COMLRL, "algorithm=maac"), {"support", "supervisor", "manager"}),
        ((*COMLRL, "algorithm=iac", "critic_type=q"), {"support", "supervisor", "manager"}),
        (("backend=trl", "activation_checkpointing=true", "model.load_in_4bit=true"), {"support"}),
        (("backend=trl", "roles.support.kind=scripted", "roles.supervisor.kind=trained"), {"supervisor"}),
    ],
)
def test_it_updates_the_adapters_and_writes_the_summary(train, settings, roles):
    run = train(*settings, "eval.every=2")
    summary = run.summary()
    assert (summary.status, summary.steps, list(summary.eval)) == ("finished", 2, ["untrained", "trained"])
    assert summary.seconds_per_tree > 0 and summary.tokens > 0
    assert [row["phase"] for row in run.metrics()] == ["eval", "train", "train", "eval"]
    assert {tree.step for tree in run.trees("train")} == {1, 2}
    assert list_updated_roles(run) == roles
    assert (run.path / "report.html").exists()


def test_trl_steps_on_conflictbench(train):
    run = train("backend=trl", "env=conflictbench", "max_new_tokens=4", "eval.episodes=0", "steps=1")
    (tree,) = run.trees("train")
    assert "[INS-" in tree.nodes[0].prompts["manager"] and len(tree.nodes[0].branches) == 4
    assert run.metrics()[0]["manager/kl"] == 0


@pytest.mark.parametrize("backend", ["comlrl", "trl"])
def test_reward_rises(train, tmp_path, backend):
    dataset = tmp_path / "rows.jsonl"
    dataset.write_text(json.dumps({"prompt": "Customer:"}))
    game = (
        "env.formatters=[tests.backends.game.format_prompt]",
        "env.reward=tests.backends.game.score_brevity",
    )
    # A stored base model and 32 samples in each step, so that neither pre-training nor noise decides.
    settings = (
        f"model.name={BASE_MODEL}",
        "steps=24",
        "num_generations=32",
        "learning_rate=0.02",
        "max_new_tokens=6",
        "kl_coef=0",
    )
    run = train(f"backend={backend}", "env=custom", f"env.dataset={dataset}", *game, *settings)
    scores = [row["score"] for row in run.metrics()]
    assert fmean(scores[-3:]) > fmean(scores[:3]) / 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (("backend=comlrl", "turn_order=sequential"), "needs turn_order=simultaneous"),
        (("backend=comlrl", "lineup=support_only", "credit=role"), "(lineup=joint); credit=team"),
        (("backend=comlrl", "branch_turns=1"), "branch_turns=all"),
        (("backend=comlrl", "resume=true"), "resume=false"),
        (("backend=trl", "roles.manager.kind=trained"), "one trained role"),
        (("backend=trl", "algorithm=maac"), "algorithm=magrpo"),
        (("backend=comlrl", "lineup=shared_adapter"), "one adapter for each role"),
        (("backend=comlrl", "algorithm=rejection_sampling"), "one of its six algorithms"),
        (("backend=trl", "roles.support.temperature=0.5"), "roles.ROLE.temperature"),
        (("backend=trl",), "one visible GPU"),
    ],
)
def test_what_it_cannot_do_is_rejected_before_a_model_loads(tmp_path, capsys, monkeypatch, settings, message):
    monkeypatch.delattr(loading, "load_base")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    with pytest.raises(SystemExit, match="2"):
        command("train", f"output_dir={tmp_path / 'run'}", *settings)
    assert message in capsys.readouterr().err
