"""Compare the engine with plain PEFT on separate sequences, in a reduced precision."""

import tempfile
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from torch import Tensor

from marl_support.engine import devices, loading, scoring
from marl_support.engine.backbone import Backbone
from marl_support.engine.sampler import TrieSampler
from marl_support.engine.sampling import Completion, SamplingRequest
from marl_support.engine.settings import LoraSettings, ModelSettings, SamplingSettings
from marl_support.engine.tokenization import Tokenization, unpack_masks

ROLES = ("first", "second")
GRAMMAR = 'start: " aaab" /( a[a-z]{3}){8}/'


def sample_completions(sampler: TrieSampler) -> list[Completion]:
    """Sample two turns for both roles, with and without a grammar, and return the first role's."""
    requests = [SamplingRequest(role, " aabc aaad" * 40, g, 2, 0) for role in ROLES for g in (None, GRAMMAR)]
    groups = sampler.generate(requests)
    later = [
        SamplingRequest(request.adapter, request.prompt + group[0].text + " aaaf" * 20, request.grammar, 2, 9)
        for request, group in zip(requests, groups, strict=True)
    ]
    groups = groups[:2] + sampler.generate(later)[:2]
    sampler.reset_prefix_cache()
    return [generation.completion for group in groups for generation in group if generation.completion]


def flatten_gradients(parameters: Any) -> Tensor:
    return torch.cat([parameter.grad.flatten() for parameter in parameters if parameter.requires_grad])


def run_plain_peft(
    base: Any, adapter_directory: Path, completions: list[Completion]
) -> tuple[Tensor, Tensor]:
    """Return the chosen tokens' log-probabilities, and the gradient of their sum."""
    model, values = PeftModel.from_pretrained(base, adapter_directory, is_trainable=True).eval(), []
    for completion in completions:
        tokens = torch.tensor(completion.prompt + completion.tokens, device=base.device)
        positions = torch.tensor(completion.chosen, device=base.device) + len(completion.prompt)
        logits = model(tokens[None]).logits[0, positions - 1].float()
        allowed = torch.from_numpy(unpack_masks(completion.masks, logits.shape[1])).to(base.device)
        values.append(logits.masked_fill(~allowed, -1e9).log_softmax(-1).gather(1, tokens[positions, None]))
        values[-1].sum().backward()
    return torch.cat(values).detach().flatten(), flatten_gradients(model.parameters())


def measure_errors(model: ModelSettings, checkpointing: bool) -> dict[str, tuple[float, float]]:
    """Return the errors of the engine and of plain PEFT in `model.dtype`, against plain PEFT in float32."""
    device = devices.resolve_device("auto")
    base = loading.load_base(model, device)
    backbone = Backbone(base, 128, checkpointing)
    tokenization = Tokenization(loading.load_tokenizer(model), base, chat=False)
    sampler = TrieSampler(
        backbone, tokenization, SamplingSettings(max_new_tokens=12, cache_mib=64, cuda_graphs=True)
    )
    for role in ROLES:
        backbone.add_adapter(role, LoraSettings())
    # The second round shows that captured graphs read the new weights.
    for seed in range(2):
        torch.manual_seed(seed)
        for role in ROLES:
            for parameter in backbone.parameters(role):
                torch.nn.init.normal_(parameter, std=0.02)
        completions = sample_completions(sampler)
    sampled = torch.tensor([value for one in completions for value in one.log_probs], device=device)
    scoring.backward(backbone, tokenization, ROLES[0], completions, lambda scored: scored.log_prob)
    gradient = flatten_gradients(backbone.parameters(ROLES[0]))
    with tempfile.TemporaryDirectory() as directory:
        backbone.save_adapter(ROLES[0], Path(directory), model.name)
        (plain_log_probs, plain_gradient), (expected_log_probs, expected_gradient) = (
            run_plain_peft(loading.load_base(settings, device), Path(directory, ROLES[0]), completions)
            for settings in (model, model.model_copy(update={"dtype": "float32"}))
        )

    def compute_errors(log_probs: Tensor, actual_gradient: Tensor) -> tuple[float, float]:
        relative = (actual_gradient - expected_gradient).norm() / expected_gradient.norm()
        return (log_probs - expected_log_probs).abs().mean().item(), relative.item()

    errors = zip(
        compute_errors(sampled, gradient), compute_errors(plain_log_probs, plain_gradient), strict=True
    )
    return dict(zip(("mean log-probability error", "relative gradient error"), errors, strict=True))
