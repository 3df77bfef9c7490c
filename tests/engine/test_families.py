"""Each model family, from a saved directory through sampling to gradients."""

import copy
import re

import pytest
import torch
import transformers

from marl_support.engine import loading, scoring
from marl_support.engine.backbone import Backbone
from marl_support.engine.graphs import GraphDecoder
from marl_support.engine.settings import LoraSettings, ModelSettings
from marl_support.errors import UserError
from tests.engine import models
from tests.engine.families import FAMILIES, WINDOWED, make_model, make_tokenizer
from tests.engine.models import GRAMMAR, ROLES, make_request

GEMMA4 = WINDOWED | {
    "final_logit_softcapping": 3.0,
    "vocab_size_per_layer_input": 400,
    "hidden_size_per_layer_input": 8,
}


def assert_training_is_exact(model, policy, directory):
    requests = [
        make_request(role, "the order is late " * 4, 2, grammar=g) for role in ROLES for g in (None, GRAMMAR)
    ]
    groups = policy.generate(requests)
    assert all(re.match("answer (refund|deny) because", generation.text) for generation in groups[1])
    completions = [generation.completion for group in groups[:2] for generation in group]
    scoring.backward(policy.backbone, policy.tokenization, "support", completions, lambda s: s.log_prob / 4)
    reference = models.load_stock_model(model, policy, "support", directory)
    for completion in completions:
        expected = models.compute_plain_log_probs(reference, completion)
        assert completion.log_probs == pytest.approx(expected.tolist(), abs=1e-4)
        (expected.sum() / 4).backward()
    models.assert_same_gradients(policy.backbone.parameters("support"), reference)


@pytest.mark.parametrize("name", FAMILIES)
def test_family_has_exact_log_probs_and_gradients(name, tmp_path):
    make_model(name).save_pretrained(tmp_path)
    model = loading.load_base(ModelSettings(name=str(tmp_path), dtype="float32"), torch.device(models.DEVICE))
    policy = models.make_policy(model, 60, chat=True, tokenizer=make_tokenizer(name), max_new_tokens=24)
    assert_training_is_exact(model, policy, tmp_path)


@pytest.mark.parametrize(
    ("architecture", "config"),
    [
        ("cohere", {"logit_scale": 0.5, "pad_token_id": None}),
        ("phi", {}),
        ("gpt2", {}),
        ("gemma4_text", GEMMA4),
        ("qwen3_moe", {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}),
    ],
)
def test_other_architecture_is_exact_with_top_layer_adapters(architecture, config, tmp_path):
    model = models.make_base_model(architecture, **config)
    assert_training_is_exact(model, models.make_policy(model, 60, layers=1, max_new_tokens=24), tmp_path)


@pytest.mark.parametrize("name", ["qwen3", "gemma2", "phi3"])
def test_fixed_shape_passes_equal_block_attention_after_weights_change(name):
    model, results = make_model(name), []
    for uses_fixed_shapes in (False, True):
        torch.manual_seed(1)
        policy = models.make_policy(model, tokenizer=make_tokenizer(name), cuda_graphs=uses_fixed_shapes)
        policy.backbone.executor._uses_graphs = lambda settings: settings.cuda_graphs
        policy.backbone.add_adapter("manager", LoraSettings(rank=2, layers=1))
        results.append([])
        for roles in (ROLES, ROLES, ("manager", *ROLES)):
            groups = policy.generate(
                [make_request(role, f"the order {role} " * 5, grammar=GRAMMAR) for role in roles]
            )
            results[-1] += [value for group in groups for one in group for value in one.completion.log_probs]
            policy.reset_prefix_cache()
            for parameter in policy.backbone.parameters("support"):
                parameter.data.mul_(1.5)
        assert isinstance(policy.backbone.executor._graphs, GraphDecoder) == uses_fixed_shapes
    assert results[1] == pytest.approx(results[0], abs=1e-4)


def test_logit_softcap_is_applied_in_bfloat16():
    model = models.make_base_model("gemma4_text", **GEMMA4).bfloat16()
    (generations,) = models.make_policy(model, std=0).generate([make_request("support", "the order is late")])
    for generation in generations:
        expected = models.compute_plain_log_probs(model, generation.completion)
        assert generation.completion.log_probs == pytest.approx(expected.tolist(), abs=0.15)


def test_unknown_logit_transform_is_rejected_in_bfloat16():
    model = models.make_base_model().bfloat16()
    model.register_forward_hook(lambda _, __, output: type(output)(logits=output.logits * 1.04))
    with pytest.raises(UserError, match="transforms its logits"):
        Backbone(model)


@pytest.mark.parametrize(
    "architecture",
    ["lfm2", "gpt_oss", "qwen3_5_text", "falcon", "stablelm", "gpt_neo", "llama4_text", "mamba"],
)
def test_unsupported_architecture_is_rejected_from_its_config_alone(architecture, tmp_path):
    options = {"full_attn_idxs": [1]} if architecture == "lfm2" else {}
    transformers.AutoConfig.for_model(architecture, **options).save_pretrained(tmp_path)
    with pytest.raises(UserError, match=rf"\({architecture}\) cannot be run exactly"):
        loading.load_base(ModelSettings(name=str(tmp_path)), torch.device("cpu"))


def test_sliding_window_does_not_limit_the_context():
    policy = models.make_policy(
        models.make_base_model("mistral", sliding_window=8, max_position_embeddings=30)
    )
    assert policy.generate([make_request("support", "x" * 18)])
    with pytest.raises(UserError, match="need 31 tokens"):
        policy.generate([make_request("support", "x" * 19)])


def test_vision_tower_gets_no_adapter(tmp_path):
    text_config = make_model("gemma3").config
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.Gemma3Config(text_config=copy.deepcopy(text_config), vision_config=vision)
    model = (
        transformers.AutoModelForCausalLM.from_config(config).to(models.DEVICE).requires_grad_(False).eval()
    )
    policy = models.make_policy(model, tokenizer=make_tokenizer("gemma3"), max_new_tokens=24)
    assert all("language_model" in name for name in policy.backbone.get_named_parameters("support"))
    assert_training_is_exact(model, policy, tmp_path)
