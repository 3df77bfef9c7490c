"""Print the seconds of matrix products in a tree: python floor.py CASE_JSON TOKENS. speed.py starts it."""

import json
import sys
import time

import torch
import workload
from cases import Case
from transformers import AutoConfig

from marl_support.engine import architectures
from marl_support.engine.linear import enable_onednn


def measure_seconds_per_token(dtype: torch.dtype) -> tuple[float, float]:
    """Return the seconds of products per token in the decoder and in the head, at the best measured rate."""
    config = AutoConfig.from_pretrained(workload.MODEL)
    layers = architectures.get_linear_layers(architectures.build_meta_model(config).get_decoder())
    device, row_count = ("cuda", 8192) if torch.cuda.is_available() else ("cpu", 512)
    layer = torch.nn.Linear(config.hidden_size, config.intermediate_size, False, device, dtype)
    rows = torch.randn(row_count, config.hidden_size, device=device, dtype=dtype)
    enable_onednn(layer.requires_grad_(False))
    durations = []
    for _ in range(50):
        start = time.perf_counter()
        layer(rows)[0, 0].item()
        durations.append(time.perf_counter() - start)
    per_weight = min(durations) / row_count / layer.weight.numel()
    decoder_weights = sum(linear.weight.numel() for linear in layers.values())
    return per_weight * decoder_weights, per_weight * config.hidden_size * config.vocab_size


def compute_floor(case: Case, token_count: float) -> float:
    """Count the base's products only: one forward pass per token, and a backward through adapted layers."""
    decoder, head = measure_seconds_per_token(getattr(torch, case.dtype))
    layer_count = AutoConfig.from_pretrained(workload.MODEL).num_hidden_layers
    branches = case.generations ** (case.roles if case.joint_mode == "cross" else 1)
    nodes = sum(branches**turn for turn in range(case.turns))
    sampled = nodes * case.generations * case.roles * case.new_tokens
    passes = 1 + (case.lora_layers or layer_count) / layer_count
    models = 2 if case.algorithm in ("maac", "iac") else 1
    return models * passes * token_count * decoder + 2 * sampled * head


if __name__ == "__main__":
    print(compute_floor(Case(**json.loads(sys.argv[1])), float(sys.argv[2])))
