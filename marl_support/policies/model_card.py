"""The README.md of an export, in the Hub's model card format."""

import html
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from marl_support.policies.team_interface import TeamInterface
from marl_support.records.run import Result, Summary, flatten_config

TRAINING_SETTINGS = (
    "env._target_",
    "algorithm.name",
    "algorithm._target_",
    "joint_mode",
    "lora.rank",
    "seed",
)


class ExportedRole(Struct, omit_defaults=True):
    name: str
    kind: str
    adapter: str | None = None
    """The directory under `adapters/`. A scripted or API role has none."""
    base_model: str | None = None
    revision: str | None = None


def render_model_card(
    config: Mapping[str, Any],
    summary: Summary,
    interface: TeamInterface,
    roles: Sequence[ExportedRole],
    is_merged: bool,
) -> str:
    hub_models = sorted({r.base_model for r in roles if r.base_model and not r.base_model.startswith("./")})
    metadata = {"library_name": "peft", "pipeline_tag": "text-generation", "tags": ["marl-support", "lora"]}
    front_matter = msgspec.yaml.encode(metadata | ({"base_model": hub_models} if hub_models else {})).decode()
    settings = dict(flatten_config(config))
    training_rows = [(name, settings[name]) for name in TRAINING_SETTINGS if settings.get(name) is not None]
    step = summary.steps if summary.selected_step is None else summary.selected_step
    role_rows = [
        (role.name, role.kind, role.adapter and f"adapters/{role.adapter}", role.base_model, role.revision)
        for role in roles
    ]
    sections = [
        f"---\n{front_matter}---",
        "# A team of LoRA policies, trained with marl-support",
        _render_table(("Role", "Kind", "Adapter", "Base model", "Revision"), role_rows),
        "## Held-out results",
        _render_results(summary),
        "## Usage",
        _render_usage(next(role for role in roles if role.adapter), is_merged),
        "`prompts/ROLE/template.txt` is the text that the model reads, with `{prompt}` for the prompt. "
        "Where they exist, `example.txt` is a prompt from the run, `grammar.lark` is the grammar of its "
        "actions, and `instructions.txt` describes the role to a model that has no adapter. A role that was "
        "trained under a grammar should be decoded under it.",
        "The prompts quoted the owner's data, so no example is included."
        if interface.has_private_data
        else "",
        "## Training",
        _render_table(("Setting", "Value"), [*training_rows, ("RL steps", step), ("status", summary.status)]),
        "`config.yaml` has every setting, and `inputs/` has any domain or policy file of the environment.",
        "## Limits",
        "The results hold only for this environment, prompt format and set of partners. The base model's "
        "licence applies to the adapters and to merged weights.",
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _render_results(summary: Summary) -> str:
    # An unfinished run may hold the result of earlier weights.
    stages = {
        name: r for name, r in summary.eval.items() if name != "trained" or summary.status == "finished"
    }
    note = "" if "trained" in stages else "**The exported weights have not been evaluated.**\n\n"
    rows = [_format_result(name, result) for name, result in (stages | summary.baselines).items()]
    header = ("Team", "Success", "95% interval", "Score", "Episodes", "Environment fingerprint")
    return note + (_render_table(header, rows) if rows else "")


def _format_result(name: str, result: Result) -> tuple[Any, ...]:
    success = None if result.success is None else f"{result.success:.1%}"
    interval = result.interval and f"{result.interval[0]:.1%} to {result.interval[1]:.1%}"
    return name, success, interval, f"{result.score:.3f}", result.episodes, result.env_fingerprint


def _render_usage(role: ExportedRole, is_merged: bool) -> str:
    revision = f", revision={role.revision!r}" if role.revision else ""
    merged = (
        f"\n\n`merged/` holds whole models, such as {_escape(f'merged/{role.adapter}')}." if is_merged else ""
    )
    return f"""Run these in this directory, with `prompt` set to the role's prompt.

```python
import marl_support

team = marl_support.load_team(".")
action = team.generate({role.name!r}, prompt)
```

With plain PEFT:

```python
from peft import PeftModel
from transformers import AutoModelForCausalLM

base = AutoModelForCausalLM.from_pretrained({role.base_model!r}{revision})
model = PeftModel.from_pretrained(base, {f"adapters/{role.adapter}"!r})
```

`marl-support serve team=.` starts an OpenAI-compatible server with one model for each role.{merged}"""


def _render_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---"] * len(header), *(["" if c is None else _escape(c) for c in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _escape(value: Any) -> str:
    """Users' names stay text in Markdown."""
    return re.sub(r"[\\|\[\]`*]|\b_|_\b", r"\\\g<0>", html.escape(" ".join(str(value).split()), quote=False))
