"""Build the policy of each role: trained, frozen, scripted or an API model, on one base model or several."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch

from marl_support.engine import loading
from marl_support.engine.backbone import Backbone
from marl_support.engine.devices import resolve_device
from marl_support.engine.settings import NANO, LoraSettings, ModelSettings, PolicySettings
from marl_support.engine.tokenization import Tokenization
from marl_support.envs.protocol import Environment
from marl_support.policies.api import ApiPolicy
from marl_support.policies.base import Policy, make_scripted_team
from marl_support.policies.lora import LoraPolicy
from marl_support.policies.settings import RoleSettings
from marl_support.records.run import ModelRecord, write_atomically


@dataclass
class Lineup:
    team: dict[str, Policy] = field(default_factory=dict)
    lora: dict[str, LoraPolicy] = field(default_factory=dict)
    """The roles that have an adapter."""
    adapters: dict[str, str] = field(default_factory=dict)
    """The name of each of those roles' adapter. Roles may share one."""
    models: dict[str, ModelSettings] = field(default_factory=dict)
    """Each of those roles' base model, with nano resolved to its directory."""
    model_records: dict[str, ModelRecord] = field(default_factory=dict)
    """What each base model's name resolved to."""
    nano_directory: Path | None = None

    def count_tokens(self) -> int:
        """How many tokens the samplers have computed."""
        return sum(policy.sampler.token_count for policy in set(self.lora.values()))

    def copy_nano(self, target: Path) -> None:
        """Give a run its own copy of nano, so that its adapters outlive the cache."""
        if self.nano_directory and not target.exists():
            partial = target.with_name(f".{target.name}.partial")
            shutil.copytree(self.nano_directory, partial, dirs_exist_ok=True).rename(target)

    def _get_adapter_roles(self) -> dict[str, str]:
        """One role for each adapter."""
        return {adapter: role for role, adapter in self.adapters.items()}

    def save_adapters(self, directory: Path, nano_copy: Path) -> None:
        """Write one PEFT directory for each adapter. Each file is replaced atomically."""
        directory.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory.parent, prefix=".", suffix=".partial") as scratch:
            for adapter, role in self._get_adapter_roles().items():
                base = self.models[role].name
                base = str(nano_copy.resolve()) if base == str(self.nano_directory) else base
                self.lora[role].backbone.save_adapter(
                    adapter, Path(scratch), base, self.models[role].revision
                )
                for file in (Path(scratch) / adapter).iterdir():
                    write_atomically(directory / adapter / file.name, file.read_bytes())

    def load_adapters(self, directory: Path) -> None:
        for adapter, role in self._get_adapter_roles().items():
            self.lora[role].backbone.load_weights(adapter, directory / adapter)

    @contextmanager
    def preserve_weights(self) -> Iterator[None]:
        """Undo any change that the block makes to the roles' adapters."""
        saved = [
            (weight, weight.detach().to("cpu", copy=True))
            for adapter, role in self._get_adapter_roles().items()
            for weight in self.lora[role].backbone.get_named_parameters(adapter).values()
        ]
        try:
            yield
        finally:
            with torch.no_grad():
                for weight, value in saved:
                    weight.copy_(value)

    @contextmanager
    def substitute_adapters(self, adapters: Mapping[str, str]) -> Iterator[None]:
        """Inside the block, these roles sample from other adapters of their base models."""
        for role, adapter in adapters.items():
            self.lora[role].adapters[role] = adapter
        try:
            yield
        finally:
            for role in adapters:
                self.lora[role].adapters[role] = self.adapters[role]


def build_lineup(
    settings: PolicySettings,
    roles: Mapping[str, RoleSettings],
    env: Environment,
    get_nano_directory: Callable[[], Path],
    adapters: Mapping[str, str] = frozendict(),
    model_records: Mapping[str, ModelRecord] = frozendict(),
) -> Lineup:
    """A policy for each of `env`'s roles. See `build_lora_lineup` for the arguments."""
    roles = {name: roles.get(name, RoleSettings()) for name in env.roles}
    others: dict[str, Policy] = {}
    for name, role in roles.items():
        if role.kind == "scripted":
            others[name] = make_scripted_team(env, role.player)[name]
        elif role.kind == "api":
            others[name] = ApiPolicy(env, role.api, f"roles.{name}.api")
    lineup = build_lora_lineup(settings, roles, env.chat, get_nano_directory, adapters, model_records)
    lineup.team = {name: others.get(name) or lineup.lora[name] for name in env.roles}
    return lineup


def build_lora_lineup(
    settings: PolicySettings,
    roles: Mapping[str, RoleSettings],
    chat: bool,
    get_nano_directory: Callable[[], Path],
    adapters: Mapping[str, str] = frozendict(),
    model_records: Mapping[str, ModelRecord] = frozendict(),
) -> Lineup:
    """The trained and frozen ones among `roles`.

    `get_nano_directory` is called only if a role's base model is nano. `adapters` names the adapter of each
    role that does not use its own name. `model_records` fix the dtype and revision, as a run stored them.
    """
    lineup, bases = Lineup(), dict[str, tuple[ModelSettings, LoraPolicy]]()
    for name, role in roles.items():
        if role.kind not in ("trained", "frozen"):
            continue
        base = role.model or settings.model.name
        if base not in bases:
            if base == NANO:
                lineup.nano_directory = get_nano_directory()
            source = str(lineup.nano_directory) if base == NANO else base
            model, lineup.model_records[base] = _resolve_model(settings, source, model_records.get(base))
            bases[base] = model, _load_policy(model, settings, chat)
        lineup.models[name], policy = bases[base]
        adapter = adapters.get(name, name)
        if adapter not in lineup.adapters.values():
            if role.adapter:
                policy.backbone.add_stored_adapter(adapter, Path(role.adapter))
            else:
                policy.backbone.add_adapter(adapter, _set_rank(settings.lora, role.lora_rank))
        lineup.adapters[name] = policy.adapters[name] = adapter
        if role.temperature:
            policy.temperatures[name] = role.temperature
        lineup.team[name] = lineup.lora[name] = policy
    return lineup


def _set_rank(lora: LoraSettings, rank: int | None) -> LoraSettings:
    """`lora` at another rank, with the same scale alpha / rank."""
    if rank is None:
        return lora
    return lora.model_copy(update={"rank": rank, "alpha": (lora.alpha or lora.rank) * rank / lora.rank})


def _resolve_model(
    settings: PolicySettings, name: str, stored: ModelRecord | None
) -> tuple[ModelSettings, ModelRecord]:
    """The settings that load the base model `name` at one dtype and revision, and their record."""
    model = settings.model
    if name != model.name:  # `model.revision` belongs to `model.name`.
        model = model.model_copy(update={"name": name, "revision": None})
    if stored:
        dtype = stored.dtype if model.dtype == "auto" else model.dtype
        model = model.model_copy(update={"dtype": dtype, "revision": stored.revision})
    record = loading.resolve_model(model, resolve_device(settings.device))
    if record.revision:
        model = model.model_copy(update={"revision": record.revision})
    return model.model_copy(update={"dtype": record.dtype}), record


def _load_policy(model: ModelSettings, settings: PolicySettings, chat: bool) -> LoraPolicy:
    base = loading.load_base(model, resolve_device(settings.device))
    backbone = Backbone(base, settings.token_budget, settings.activation_checkpointing)
    return LoraPolicy(backbone, Tokenization(loading.load_tokenizer(model), base, chat), settings)
