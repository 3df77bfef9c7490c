"""`dry_run=true`: the size of a run, computed without loading a model's weights."""

import itertools
import math
from statistics import fmean
from typing import Any

import torch

from marl_support.algorithms.registry import build_algorithm
from marl_support.engine import architectures, devices, loading
from marl_support.engine.fused_decoder import get_saved_width, is_fused
from marl_support.engine.linear import ONEDNN
from marl_support.engine.settings import NANO
from marl_support.policies.base import ScriptedPolicy
from marl_support.records.tree import Tree
from marl_support.rollout.collector import collect_rollouts
from marl_support.rollout.env_runner import EnvRunner
from marl_support.training import nano
from marl_support.training.settings import TrainSettings

CHARACTERS_PER_TOKEN = 4
HEAP_FACTOR = 1.5  # Fitted to the default run: a CPU heap holds more than its live tensors.
RUNTIME_BYTES = 0.8e9
NF4_BYTES = 0.55


def estimate_run_size(settings: TrainSettings, runner: EnvRunner) -> dict[str, str]:
    algorithm = build_algorithm(settings)
    branching, env = algorithm.get_branching(), runner.env
    max_leaves = branching.get_max_leaves(len(env.roles), runner.max_turns)
    branching = branching.approximate_without_merging()
    filler = "word " * round(settings.max_new_tokens * CHARACTERS_PER_TOKEN / 5)
    team = dict.fromkeys(
        env.roles, ScriptedPolicy(env.players.get(settings.warm_start.teacher, lambda _: filler))
    )
    offline = EnvRunner(env, num_turns=runner.max_turns).copy_without_llm()
    trees = [
        rollout.tree
        for rollout in collect_rollouts(offline, team, range(max(1, 128 // max_leaves)), "train", branching)
    ]
    prompts = {
        role: [n.prompts[role] for t in trees for n in t.nodes if role in n.prompts] for role in env.roles
    }
    headers = {role: _get_common_prefix(texts) for role, texts in prompts.items() if len(set(texts)) > 1}
    tokens = fmean(_count_new_characters(tree, headers) for tree in trees) / CHARACTERS_PER_TOKEN
    leaves = fmean(len(list(tree.leaves())) for tree in trees)
    per_step = settings.trees_per_step
    if algorithm.uses_buffer:
        per_step = round(settings.rollout_buffer_size / fmean(tree.nodes[-1].turn + 1 for tree in trees)) or 1
    steps = min(settings.steps, (settings.rl_tokens or math.inf) / (tokens * per_step))
    return {
        "Leaves a tree": f"at most {max_leaves:,}, typically {leaves:,.0f}",
        "Nodes a tree": f"about {fmean(len(tree.nodes) for tree in trees):,.0f}",
        "Tokens a tree": f"up to about {tokens:,.0f}",
        "Trees": f"{math.ceil(steps):,} steps of {per_step:,}",
        "Token budget of RL": f"up to about {tokens * per_step * steps:,.0f}",
        "Warm start": f"{settings.warm_start.steps * settings.warm_start.episodes:,} episodes",
        "Likely memory": f"{_estimate_memory(settings, len(env.roles), tokens * per_step) / 1e9:.1f} GB",
    }


def _get_common_prefix(texts: list[str]) -> str:
    columns = itertools.takewhile(lambda column: len(set(column)) == 1, zip(*texts, strict=False))
    return "".join(column[0] for column in columns)


def _count_new_characters(tree: Tree, headers: dict[str, str]) -> int:
    """Count the text that is new to the trie: where each prompt differs from the role's previous one."""
    total, previous = 0, {0: headers}
    for index, node in enumerate(tree.nodes):
        for role, prompt in node.prompts.items():
            total += len(prompt) - len(_get_common_prefix([prompt, previous[index].get(role, "")]))
            total += sum(len(sample.text) for sample in node.samples[role])
        for branch in node.branches:
            if branch.child:
                previous[branch.child] = previous[index] | node.prompts
    return total


def _load_model_config(settings: TrainSettings) -> Any:
    if settings.model.name == NANO:
        return nano.build_model_config(settings.nano, settings.nano.vocabulary)
    loading.check_model(settings.model, settings.lora)
    return loading.load_config(settings.model)


def _estimate_memory(settings: TrainSettings, role_count: int, step_tokens: float) -> float:
    device = devices.resolve_device(settings.device)
    dtype = devices.resolve_dtype(settings.model, device)
    model = architectures.build_meta_model(_load_model_config(settings))
    config, checkpointing = model.config.get_text_config(), settings.activation_checkpointing
    weights = model.num_parameters() * dtype.itemsize
    if settings.model.load_in_4bit:
        # Only linear layers are quantized. The fused experts of a mixture keep their size.
        layers = architectures.get_linear_layers(model.get_decoder()).values()
        weights -= sum(layer.weight.numel() for layer in layers) * (dtype.itemsize - NF4_BYTES)
    elif ONEDNN and device.type == "cpu" and dtype == torch.float32:
        weights *= 2
    adapted_fraction = min((settings.lora.layers or math.inf) / config.num_hidden_layers, 1)
    # An adapter has weights, gradients, two Adam moments and a KL reference, in float32.
    adapters = role_count * settings.lora.rank * architectures.get_linear_width(model) * 4 * 5
    budget = settings.token_budget or architectures.choose_token_budget(model, device, dtype, checkpointing)
    activations = min(budget, step_tokens) * architectures.get_activation_bytes_per_token(
        model, dtype, checkpointing
    )
    cache = min(
        settings.cache_mib * 2**20, step_tokens * architectures.get_cache_bytes_per_token(config, dtype)
    )
    saved = 0.0
    if is_fused(config, device, dtype) and not (checkpointing or settings.model.load_in_4bit):
        token_bytes = 4 * get_saved_width(config) * config.num_hidden_layers * adapted_fraction
        saved = min(settings.activation_cache_mib * 2**20, step_tokens * token_bytes) + budget * token_bytes
        activations = 0
    working = (adapters + activations) * adapted_fraction + cache
    return RUNTIME_BYTES + weights + saved + working * (HEAP_FACTOR if device.type == "cpu" else 1)
