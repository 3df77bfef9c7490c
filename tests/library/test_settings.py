"""A setting takes effect or is rejected in one line, and a key reaches no output."""

import subprocess
import sys

import pytest

from marl_support.config.composition import compose
from marl_support.config.env_factory import build_runner, normalize_invocation
from marl_support.config.training_plan import plan_training
from marl_support.errors import UserError
from marl_support.records.run import RunFolder
from tests.conftest import TINY, command, get_error

KEY = "gsk_Zx81hT0pQ7mVb2"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("num_turns=abc", "num_turns=abc"),
        ("num_turns=-1", "num_turns=-1"),
        ("num_turns=0", "num_turns=0"),
        ("num_turns=500", "num_turns=500 has no effect"),
        ("external.mode=null", "external.mode=None"),
        ("external.mod=plain", "external.mod has no effect"),
        ("external_prompt_passthrough=no", "external_prompt_passthrough=no"),
        ("+eval_episodes=4", "Did you mean eval.episodes?"),
        ("eval.episode=4", "Did you mean eval.episodes?"),
        ("env=conflictbench judge=local", "judge has no effect"),
        ("env=conflictbench env.note=true", "Did you mean env.notes?"),
        ("judge.model=other", "judge.model has no effect"),
        ("turn_order=sequential env.turn_order=simultaneous", "are the same setting"),
        ("env=custom", "env.dataset"),
        ("env=nothing", "conflictbench"),
        ("stray", "NAME=VALUE"),
        ("--steps=3", "no option --steps"),
    ],
)
@pytest.mark.parametrize("name", ["train", "evaluate"])
def test_bad_setting_is_one_line_and_writes_nothing(name, overrides, message, tmp_path, capsys):
    assert message in get_error(capsys, name, *overrides.split(), f"output_dir={tmp_path / 'out'}")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("override", "message"),
    [("+seed=3", "no setting seed"), ("model=nano", "no local model"), ("step=2", "step has no effect")],
)
def test_evaluate_rejects_a_setting_that_it_would_ignore(override, message, capsys):
    assert message in get_error(capsys, "evaluate", override)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("discount=0.5", "discount has no effect with algorithm=magrpo"),
        ("algorithm=marloo critic_type=q", "critic_type has no effect with algorithm=marloo"),
        ("role_share=0.9", "role_share has no effect with credit=team"),
        ("backend=comlrl clip_range=0.1", "clip_range has no effect with backend=comlrl"),
    ],
)
def test_train_rejects_a_setting_that_it_would_ignore(overrides, message, tmp_path, capsys):
    assert message in get_error(capsys, "train", *overrides.split(), f"output_dir={tmp_path}")


def test_sweep_over_algorithms_may_give_a_setting_that_only_some_use(tmp_path, capsys):
    sweep = ("-m", "algorithm=magrpo,iac", "critic_type=q", "model=nano", "dry_run=true")
    command("train", *sweep, f"output_dir={tmp_path}")
    assert capsys.readouterr().out.count("Dry run") == 2


@pytest.mark.parametrize("output", ["file", "file/below"])
@pytest.mark.parametrize("name", ["train", "evaluate"])
def test_unusable_output_directory_is_named(name, output, tmp_path, capsys):
    (tmp_path / "file").write_text("mine")
    assert str(tmp_path / "file") in get_error(capsys, name, f"output_dir={tmp_path / output}")
    assert (tmp_path / "file").read_text() == "mine"


@pytest.mark.parametrize(
    "line",
    [
        f"train +judge.api_key={KEY}",
        f"train judge=local +judge.api_key={KEY}",
        f"train +roles.manager.api.api_key={KEY}",
        f"train roles.support.api.base_url=http://u:{KEY}@127.0.0.1:1/v1",
        f"train external.expert.base_url='http://127.0.0.1:1/v1?key={KEY}'",
        f"train external.expert.base_url=http://127.0.0.1:1/v1?key={KEY}",
        f"train -m seed=0,1 +judge.api_key={KEY}",
        f"evaluate url=http://u:{KEY}@127.0.0.1:1",
        f"evaluate judge=local judge.api_key_env=[{KEY}]",
        f"evaluate {KEY}",
    ],
)
def test_pasted_key_is_rejected_and_appears_nowhere(line, tmp_path, capsys):
    with pytest.raises(SystemExit) as raised:
        command(*line.split(), f"output_dir={tmp_path / 'out'}")
    assert raised.value.code == 2 and KEY not in "".join(capsys.readouterr())
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_key_in_a_url_path_is_used_and_never_stored(tmp_path, llm_server, capsys):
    url = llm_server.url.replace("/v1", f"/{KEY}/v1")
    settings = [*TINY, "warm_start.steps=0", "steps=0", "eval.episodes=2", "wandb.mode=offline"]
    llm_server.respond = lambda request: '{"empathy": 4, "policy": 4, "resolution": 4}'
    command("train", "-m", *settings, "judge=local", f"judge.base_url={url}", f"output_dir={tmp_path}")
    assert llm_server.requests and KEY not in "".join(capsys.readouterr())
    assert "REDACTED/v1" in RunFolder(tmp_path / "0").config()["judge"]["base_url"]
    assert [
        path for path in tmp_path.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()
    ] == []


def test_plus_prefix_is_optional_and_options_may_stand_anywhere(tmp_path):
    command("evaluate", "+eval.episodes=2", "-m", "team=expert,novice", f"hydra.sweep.dir={tmp_path}",
            f"output_dir={tmp_path}/${{team}}")  # fmt: skip
    assert [RunFolder(tmp_path / team).summary().eval["team"].episodes for team in ("expert", "novice")] == [
        2,
        2,
    ]


@pytest.mark.parametrize(
    ("settings", "layers"),
    [
        ({}, 12),
        ({"model.name": "other"}, None),
        ({"roles.manager.model": "nano"}, None),
        ({"model": "nano"}, None),
    ],
)
def test_default_runs_layer_count_applies_to_its_own_model_only(settings, layers, tmp_path):
    assert plan_training(compose("train", settings), tmp_path).settings.lora.layers == layers


def test_linked_setting_under_env_sets_both_places():
    values = normalize_invocation(compose("train", {"env": {"turn_order": "simultaneous"}})).values
    assert values["turn_order"] == "simultaneous" and not build_runner(values).env.sequential


@pytest.mark.parametrize(
    ("settings", "groups"),
    [
        ({"env": {"handbook": True}}, {}),
        ({"env": {"instructions": 8}}, {"env": "conflictbench"}),
        ({"env": {"dataset": [], "reward": len}}, {"env": "custom"}),
        ({"env.dataset": "rows.jsonl"}, {"env": "custom"}),
        ({"env": {"name": "banking77", "tickets": "a.csv"}}, {"env": "banking77"}),
        ({"model": {"name": "nano"}, "algorithm": "maac"}, {"model": "nano", "algorithm": "maac"}),
        ({"judge": {"base_url": "http://127.0.0.1:1", "model": "m"}}, {"judge": "llm"}),
    ],
)
def test_section_selects_the_group_that_it_fits(settings, groups):
    assert compose("train", settings).groups == groups


def test_python_values_are_neither_copied_nor_interpolated():
    rows = [{"prompt": "${oc.env:HOME}"}]
    values = compose("train", {"env": {"dataset": rows, "reward": len}, "wandb.project": "${x}"}).values
    assert values["env"]["dataset"] is rows and values["wandb"]["project"] == "${x}"


def test_unknown_keyword_suggests_a_setting():
    with pytest.raises(UserError, match="Did you mean joint_mode"):
        compose("train", {"jont_mode": "cross"})


@pytest.mark.parametrize("argument", ["--help", "jont_mode=cross", "steps=-1"])
def test_help_and_mistakes_import_no_heavy_library(argument, tmp_path):
    code = "from marl_support.cli.main import main; main('train')"
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", code, argument],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "hydra" in imported and imported.isdisjoint({"torch", "pandas", "openai", "wandb", "scipy"})


@pytest.mark.parametrize("backend", ["comlrl", "trl"])
def test_banking77_gets_the_backend_recipe_of_support(backend):
    banking, support = (
        compose("train", {"env": env, "backend": backend}).values for env in ("banking77", "support")
    )
    assert banking.keys() == support.keys()
    assert (banking["num_turns"], banking["roles"]) == (support["num_turns"], support["roles"])
