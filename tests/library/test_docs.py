"""The manual: its commands and snippets run, its links resolve, and its reference is current."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from marl_support.config.composition import compose
from scripts.write_api_reference import OUTPUT_FILE, build_reference
from tests.conftest import TINY, command, to_keywords
from tests.snippets import ROOT, list_commands

PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "CHANGELOG.md",
    *sorted((ROOT / "docs").glob("*.md")),
]
TINY_MODEL = [*(entry for entry in TINY if entry.startswith(("model=", "nano."))), "nano.steps=2"]
SMALL_SIZE = {
    "train": [
        *TINY,
        *TINY_MODEL,
        "steps=1",
        "eval.episodes=2",
        "eval.untrained_episodes=1",
        "eval.every_episodes=1",
    ],
    "evaluate": ["eval.episodes=2"],
    "audit": ["episodes=2"],
    "perturb": ["episodes=2"],
    "crossplay": ["episodes=2"],
}
NEEDS_MORE = re.compile(
    r"http|judge=|launcher=|backend=|banking77|model\.name=|^(serve|play|dashboard wandb)|step=best"
)
"""These need a server, a download or a long run. They are only composed here, and have tests of their own."""
INPUT_FILES = {"csv": "tickets.csv", "yaml": "policy.yaml"}
EXAMPLE_RUNS = {
    "analysis": ["first", "sweep/0"],
    "evaluation": ["my_run"],
    "export": ["first"],
    "support": ["my_run"],
}


def shrink_command(name, arguments):
    """The command with its size replaced. Its groups and swept settings stay."""
    small = to_keywords(*SMALL_SIZE.get(name, ()))
    if "team=untrained" in arguments:
        small |= to_keywords(*TINY_MODEL)
    if "resume=true" in arguments:
        small = {}
    if "env=custom" in arguments:
        small["warm_start.steps"] = 0
    if "experiment=conflictbench_cpu" in arguments:
        small["max_new_tokens"] = 8
    kept = [argument for argument in arguments if argument.partition("=")[0] not in small]
    return [*kept, *(f"{key}={value}" for key, value in small.items())]


def run_shell_block(block):
    for line in block.splitlines():
        if line.startswith("echo "):
            subprocess.run(line, shell=True, check=True)
    for name, *arguments in list_commands(block):
        if not NEEDS_MORE.search(shlex.join([name, *arguments])):
            command(name, *shrink_command(name, arguments))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        *(
            "tutorial",
            "analysis",
            "configuration",
            "conflictbench",
            "domains",
            "evaluation",
            "export",
            "extending",
        ),
        *("messages", "nano", "own-data", "research", "scaling", "support", "transitions", "wandb"),
    ],
)
def test_page_runs_from_top_to_bottom(page, tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("plotly.basedatatypes.BaseFigure.show", lambda figure: None)
    for name in EXAMPLE_RUNS.get(page, ()):
        shutil.copytree(tiny_run, tmp_path / "runs" / name)
    tiny_nano = {key.removeprefix("nano."): value for key, value in to_keywords(*TINY_MODEL[1:]).items()}
    text, namespace = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8"), {}
    blocks = re.findall(r"(?ms)([^\n]*)\n\n^```(\w*)\n(.*?)^```", text)
    for introduction, language, block in blocks:
        if saved_as := re.search(r"Save (?:this|it) as `([\w.]+)`", introduction):
            (tmp_path / saved_as[1]).write_text(block)
        elif language in INPUT_FILES:
            (tmp_path / INPUT_FILES[language]).write_text(block)
    for _, language, block in blocks:
        if language == "bash":
            run_shell_block(block)
        elif language == "python" and "http" not in block:
            exec(
                block.replace('model="nano"', f'model="nano", nano={tiny_nano}, warm_start={{"steps": 1}}'),
                namespace,
            )
    sys.modules.pop("task", None)
    assert blocks


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_name_only_existing_settings(page):
    blocks = re.findall(r"(?ms)^```bash\n(.*?)^```", page.read_text(encoding="utf-8"))
    for name, *arguments in list_commands("".join(blocks)):
        single = [a for a in arguments if "=" in a and "hydra/" not in a and not re.search(r"=[^\[{]*,", a)]
        assert compose(name, to_keywords(*single)).command == name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    text = re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], path


def test_api_reference_is_current():
    assert OUTPUT_FILE.read_text(encoding="utf-8") == build_reference()
