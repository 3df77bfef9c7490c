"""Write a run's team to a directory that needs neither the run nor its environment."""

import json
import shutil
import tempfile
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
lazy import peft

from marl_support.engine import loading
from marl_support.engine.devices import resolve_device
from marl_support.engine.prompts import PromptEncoder
from marl_support.engine.settings import NANO, ModelSettings, PolicySettings, check_adapter_name
from marl_support.errors import UserError
from marl_support.llm import redact_secrets
from marl_support.policies.loaded_team import open_trained_run
from marl_support.policies.model_card import ExportedRole, render_model_card
from marl_support.policies.settings import RoleSettings
from marl_support.policies.stored import get_model_copy
from marl_support.policies.team_interface import TeamInterface, read_team_interface, write_team_interface
from marl_support.records.live_objects import REPR_PREFIX
from marl_support.records.prompt import ChatPrompt
from marl_support.records.run import RunFolder, Summary

ADAPTER_CONFIG_FILE, ADAPTER_WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"


class _BaseModel(NamedTuple):
    source: ModelSettings
    """Where it loads from during the export."""
    reference: str
    """A Hub id, or a path that is relative to the export."""


def export_team(
    run_directory: str | Path, output_directory: str | Path, merge_adapters: bool = False
) -> Path:
    """The export has a run's layout, so every command that takes `team=RUN` takes it too."""
    run, output = open_trained_run(run_directory), Path(output_directory).expanduser()
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise UserError(f"output_dir={output} exists and is not empty. Choose another, or delete it.")
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=".export-") as scratch:
        export = RunFolder(Path(scratch, "export"))
        _write_export(run, export, merge_adapters)
        output.mkdir(exist_ok=True)
        # Without summary.json an interrupted export cannot be taken for a whole one.
        for entry in sorted(export.path.iterdir(), key=lambda path: path == export.summary_file):
            shutil.move(entry, output / entry.name)
    return output


def _write_export(run: RunFolder, export: RunFolder, merge_adapters: bool) -> None:
    config, summary, interface = redact_secrets(run.config()), run.summary(), read_team_interface(run)
    export.write_config(_omit_inline_datasets(config))
    export.write_summary(msgspec.structs.replace(summary, wandb_id=None, error=None))
    write_team_interface(export, interface)
    if run.inputs.is_dir():
        shutil.copytree(run.inputs, export.inputs)
    examples = {} if interface.has_private_data else _find_example_prompts(run, summary.roles)
    roles = []
    for name in summary.roles:
        settings = RoleSettings.model_validate(config["roles"].get(name, {}))
        if settings.kind not in ("trained", "frozen"):
            roles.append(ExportedRole(name, settings.kind))
            continue
        adapter = summary.adapters.get(name, name)
        for directory_name in (name, adapter):
            check_adapter_name(directory_name)
        base = _export_base_model(run, export, settings.model, config, summary)
        if not (export.adapters / adapter).exists():
            _export_adapter(run.adapters / adapter, export.adapters / adapter, base)
            if merge_adapters:
                _merge_adapter(export.adapters / adapter, base.source, export.path / "merged" / adapter)
        _write_prompts(export.path / "prompts" / name, name, interface, base.source, examples.get(name))
        roles.append(ExportedRole(name, settings.kind, adapter, base.reference, base.source.revision))
    manifest = {"marl_support": version("marl-support"), "merged": merge_adapters, "roles": roles}
    export.export_file.write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
    card = render_model_card(config, summary, interface, roles, merge_adapters)
    (export.path / "README.md").write_text(card, encoding="utf-8")


def _omit_inline_datasets(section: Mapping[str, Any]) -> dict[str, Any]:
    """A run stores rows that were passed from Python, or the start of them. An export may be published."""
    exported = dict(section)
    for key, value in section.items():
        if isinstance(value, Mapping):
            exported[key] = _omit_inline_datasets(value)
        elif key.endswith("dataset") and (isinstance(value, list) or str(value).startswith(REPR_PREFIX)):
            exported[key] = f"{REPR_PREFIX}rows omitted from the export"
    return exported


def _export_base_model(
    run: RunFolder, export: RunFolder, role_model: str | None, config: Mapping[str, Any], summary: Summary
) -> _BaseModel:
    """A Hub model is referenced at its commit. Any other is copied, since nothing else could supply it."""
    default = PolicySettings.select_from(config).model
    name = role_model or default.name
    record = summary.models.get(name)
    fields = {
        "name": name,
        "revision": (record and record.revision) or (default.revision if name == default.name else None),
        "dtype": record.dtype if record else default.dtype,
        "load_in_4bit": False,
    }
    run_copy, target = get_model_copy(run, name), get_model_copy(export, name)
    source = run_copy if name == NANO or run_copy.is_dir() else Path(name)
    if not source.is_dir():
        if name == NANO or Path(name).is_absolute() or name.startswith("."):
            raise UserError(f"The base model of {run.path} is missing: {source} is not a directory.")
        return _BaseModel(default.model_copy(update=fields), name)
    if not target.exists():
        shutil.copytree(source, target, ignore=lambda parent, names: _list_ignored(Path(parent), names))
    reference = f"./{target.relative_to(export.path).as_posix()}"
    return _BaseModel(default.model_copy(update=fields | {"name": str(source), "revision": None}), reference)


def _list_ignored(parent: Path, names: list[str]) -> list[str]:
    """Hidden files may hold credentials, and a model loads from no subdirectory but its chat templates."""
    return [
        name
        for name in names
        if name.startswith(".") or ((parent / name).is_dir() and name != "additional_chat_templates")
    ]


def _export_adapter(source: Path, target: Path, base: _BaseModel) -> None:
    target.mkdir(parents=True)
    try:
        shutil.copyfile(source / ADAPTER_WEIGHTS_FILE, target / ADAPTER_WEIGHTS_FILE)
        config = dict(json.loads((source / ADAPTER_CONFIG_FILE).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError) as error:
        raise UserError(f"{source} is not a complete adapter: {error}") from error
    config |= {"base_model_name_or_path": base.reference, "revision": base.source.revision}
    (target / ADAPTER_CONFIG_FILE).write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")


def _merge_adapter(adapter_directory: Path, base: ModelSettings, target: Path) -> None:
    model = loading.load_base(base, resolve_device("cpu"))
    peft.PeftModel.from_pretrained(model, adapter_directory).merge_and_unload().save_pretrained(target)
    loading.load_tokenizer(base).save_pretrained(target)


def _find_example_prompts(run: RunFolder, roles: list[str]) -> dict[str, str]:
    """One prompt for each role, as its model read it. The final evaluation is searched first."""
    examples: dict[str, str] = {}
    for stage in ("trained", "*"):
        for tree in run.trees(stage):
            for node in tree.nodes:
                examples = {role: node.get_prompt(role) for role in node.prompts} | examples
            if len(examples) == len(roles):
                return examples
    return examples


def _write_prompts(
    directory: Path, role: str, interface: TeamInterface, base: ModelSettings, example: str | None
) -> None:
    role_interface, placeholder = interface.get_role(role), "{prompt}"
    if role_interface.takes_messages:
        placeholder = ChatPrompt([{"role": "user", "content": placeholder}])
    files = {
        "template.txt": PromptEncoder(loading.load_tokenizer(base), interface.chat).render(placeholder),
        "example.txt": example,
        "instructions.txt": role_interface.instructions,
        "grammar.lark": role_interface.grammar,
    }
    directory.mkdir(parents=True)
    for name, text in files.items():
        if text is not None:
            (directory / name).write_text(text, encoding="utf-8")
