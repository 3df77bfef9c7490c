"""Small random models, and the plain per-sequence computation that the engine must equal."""

import copy
from functools import cache

import numpy as np
import torch
import transformers
from peft import PeftModel
from tokenizers import ByteLevelBPETokenizer

from marl_support.engine.backbone import Backbone
from marl_support.engine.settings import LoraSettings, SamplingSettings
from marl_support.engine.tokenization import Tokenization
from marl_support.envs.protocol import Observation
from marl_support.policies.base import Request
from marl_support.policies.lora import LoraPolicy

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ROLES = ("support", "supervisor")
GRAMMAR = 'start: "answer " ("refund" | "deny") " because " /[a-z]{1,6}/'


@cache
def make_tokenizer():
    bpe = ByteLevelBPETokenizer()
    bpe.train_from_iterator(
        ["answer refund deny because the order"] * 3, 300, special_tokens=["<end>", "<turn>"]
    )
    template = "{% for m in messages %}<turn>{{ m.content }}<end>{% endfor %}<turn>"
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=bpe._tokenizer, eos_token="<end>", pad_token="<end>", chat_template=template
    )


tokenizer = make_tokenizer


def make_base_model(architecture="llama", **changes):
    torch.manual_seed(0)
    shape = {
        "vocab_size": len(tokenizer()) + 5,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "initializer_range": 0.15,
        "eos_token_id": 0,
        "bos_token_id": None,
    }
    config = transformers.AutoConfig.for_model(architecture, **(shape | changes))
    return transformers.AutoModelForCausalLM.from_config(config).to(DEVICE).requires_grad_(False).eval()


def make_policy(
    model, budget=10_000, checkpointing=False, chat=False, tokenizer=None, layers=None, std=0.08, **changes
):
    """Two roles whose adapters are far from the identity."""
    backbone = Backbone(copy.deepcopy(model), budget, checkpointing)
    for role in ROLES:
        backbone.add_adapter(role, LoraSettings(rank=4, alpha=8, layers=layers))
        for parameter in backbone.parameters(role):
            torch.nn.init.normal_(parameter, std=std)
    defaults = {"temperature": 1.0, "top_p": None, "top_k": None, "max_new_tokens": 12, "min_new_tokens": 0}
    sampling = SamplingSettings(**(defaults | {"cache_mib": 8} | changes))
    return LoraPolicy(backbone, Tokenization(tokenizer or make_tokenizer(), model, chat), sampling)


def make_request(role, prompt, count=3, seed=0, grammar=None):
    return Request(role, prompt, Observation(role, (), grammar=grammar), count, seed)


def load_stock_model(model, policy, role, directory):
    """The role's saved adapter on an untouched copy of the model, through plain PEFT."""
    policy.backbone.save_adapter(role, directory, "base")
    return PeftModel.from_pretrained(copy.deepcopy(model), directory / role, is_trainable=True).eval()


def compute_plain_distributions(model, completion, temperature=1.0):
    logits = (
        model(torch.tensor([completion.prompt + completion.tokens], device=DEVICE)).logits[0] / temperature
    )
    rows = []
    for at, mask in zip(completion.chosen, completion.masks, strict=True):
        row = logits[len(completion.prompt) + at - 1]
        if mask is not None:
            allowed = np.unpackbits(np.frombuffer(mask, np.uint8), bitorder="little")[: len(row)]
            row = row.masked_fill(torch.from_numpy(allowed == 0).to(DEVICE), -1e9)
        rows.append(row.log_softmax(-1))
    return torch.stack(rows)


def compute_plain_log_probs(model, completion, temperature=1.0):
    tokens = [completion.tokens[at] for at in completion.chosen]
    return compute_plain_distributions(model, completion, temperature)[range(len(tokens)), tokens]


def assert_same_gradients(parameters, reference):
    expected = [parameter.grad for parameter in reference.parameters() if parameter.requires_grad]
    assert max(gradient.abs().max() for gradient in expected) > 1e-2
    for parameter, gradient in zip(parameters, expected, strict=True):
        torch.testing.assert_close(parameter.grad, gradient, atol=1e-4, rtol=1e-4)
