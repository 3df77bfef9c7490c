"""The fused CPU executor: what it reuses from sampling, and that gradients stay exact when it does."""

import pytest
import torch

from marl_support.engine import linear, scoring
from marl_support.engine.fused_executor import FusedExecutor
from tests.engine import models
from tests.engine.models import ROLES, make_request

pytestmark = pytest.mark.skipif(models.DEVICE != "cpu", reason="the fused executor runs on CPUs only")
CONFIG = {"num_hidden_layers": 3, "intermediate_size": 256, "attention_bias": True, "mlp_bias": True}


def sample_two_turns(policy):
    policy.backbone.expects_updates = True
    requests = [make_request(role, f"the order of {role} " * 8) for role in ROLES]
    groups = policy.generate(requests)
    later = [
        make_request(one.role, one.prompt + generation.text + " deny" * 9, 2)
        for one, group in zip(requests, groups, strict=True)
        for generation in group
    ]
    pairs = zip(requests + later, groups + policy.generate(later), strict=True)
    policy.reset_prefix_cache()
    return [generation.completion for one, group in pairs if one.role == "support" for generation in group]


def count_forward_rows(policy, monkeypatch):
    counts = [0] * len(policy.backbone.executor.decoder.layers)
    for index, layer in enumerate(policy.backbone.executor.decoder.layers):

        def forward(hidden, *arguments, index=index, original=layer.forward):
            counts[index] += len(hidden)
            return original(hidden, *arguments)

        monkeypatch.setattr(layer, "forward", forward)
    return counts


def assert_update_is_exact(model, policy, completions, directory):
    def compute_loss(scored):
        return (scored.log_prob + scored.kl()) / 10

    backbone = policy.backbone
    scoring.backward(
        backbone, policy.tokenization, "support", completions, compute_loss, reference="supervisor"
    )
    actor, reference = (models.load_stock_model(model, policy, role, directory) for role in ROLES)
    for completion in completions:
        log_probs, ref_log_probs = (
            models.compute_plain_distributions(m, completion) for m in (actor, reference)
        )
        kl = (log_probs.exp() * (log_probs - ref_log_probs.detach())).sum()
        ((models.compute_plain_log_probs(actor, completion).sum() + kl) / 10).backward()
    models.assert_same_gradients(backbone.parameters("support"), actor)


@pytest.mark.parametrize("layers", [None, 2])
@pytest.mark.parametrize(("activation_cache_mib", "budget"), [(64, 1000), (1, 150), (1, 20), (0, 150)])
def test_gradients_are_exact_however_much_is_reused(layers, activation_cache_mib, budget, tmp_path):
    model = models.make_base_model(**CONFIG)
    policy = models.make_policy(model, budget, layers=layers, activation_cache_mib=activation_cache_mib)
    assert isinstance(policy.backbone.executor, FusedExecutor)
    assert_update_is_exact(model, policy, sample_two_turns(policy), tmp_path)


@pytest.mark.parametrize("onednn", [False, True])
def test_gradients_are_exact_after_the_weights_change(onednn, tmp_path, monkeypatch):
    monkeypatch.setattr(linear, "ONEDNN", onednn and torch.backends.mkldnn.is_available())
    model = models.make_base_model(**CONFIG)
    policy = models.make_policy(model, 200, layers=2)
    completions = sample_two_turns(policy)
    policy.backbone.parameters("support")[-1].data.mul_(2)
    assert_update_is_exact(model, policy, completions, tmp_path)


def test_update_repeats_no_forward_pass_and_reference_skips_frozen_layers(monkeypatch):
    policy = models.make_policy(models.make_base_model(**CONFIG), 300, layers=1)
    completions, backbone = sample_two_turns(policy), policy.backbone
    counts = count_forward_rows(policy, monkeypatch)
    scoring.backward(backbone, policy.tokenization, "support", completions, lambda scored: scored.log_prob)
    assert counts == [0, 0, 0]
    scoring.backward(
        backbone, policy.tokenization, "support", completions, scoring.Scored.kl, reference="supervisor"
    )
    sequences = [one.prompt + one.tokens[:-1] for one in completions]
    assert counts == [0, 0, len({tuple(one[: end + 1]) for one in sequences for end in range(len(one))})]


def test_very_large_token_budget_reserves_bounded_memory(tmp_path):
    model = models.make_base_model(**CONFIG)
    policy = models.make_policy(model, 10**9)
    assert_update_is_exact(model, policy, sample_two_turns(policy), tmp_path)
