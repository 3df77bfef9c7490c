"""For each model family: a small config, and a tokenizer and chat template of the family's kind."""

import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import transformers
from tokenizers import AddedToken, ByteLevelBPETokenizer, SentencePieceBPETokenizer

from tests.engine import models

CORPUS = [
    "answer refund deny because the order is late",
    "close the ticket",
    "user model assistant system",
] * 3
WINDOWED = {"sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"], "head_dim": 8}
LLAMA3_TOKENS = ("<|eot_id|>", "<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>")
QWEN_TOKENS = ("<|im_end|>", "<|endoftext|>", "<|im_start|>")
GEMMA_TOKENS = ("<eos>", "<bos>", "<start_of_turn>", "<end_of_turn>")
GRANITE_TEMPLATE = (
    "{% for m in messages %}<|start_of_role|>{{ m.role }}<|end_of_role|>{{ m.content }}<|end_of_text|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|start_of_role|>assistant<|end_of_role|>{% endif %}"
)


class Family(NamedTuple):
    architecture: str
    template: str
    """A template, or the name of one that TRL ships."""
    special_tokens: tuple[str, ...]
    """The end-of-sequence token, then the start token, then the others."""
    turn_end: str
    is_sentencepiece: bool = False
    config: dict | None = None


FAMILIES = {
    "llama3": Family("llama", "llama3_2", LLAMA3_TOKENS, "<|eot_id|>"),
    "qwen2.5": Family("qwen2", "qwen2_5", QWEN_TOKENS, "<|im_end|>"),
    "qwen3": Family("qwen3", "qwen3", QWEN_TOKENS, "<|im_end|>", config={"head_dim": 16}),
    "mistral": Family("mistral", "mistral", ("</s>", "<s>"), "</s>", True, {"sliding_window": 9}),
    "gemma2": Family(
        "gemma2",
        "gemma",
        GEMMA_TOKENS,
        "<end_of_turn>",
        True,
        WINDOWED
        | {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 3.0, "query_pre_attn_scalar": 4},
    ),
    "gemma3": Family("gemma3_text", "gemma3", GEMMA_TOKENS, "<end_of_turn>", True, WINDOWED),
    "phi3": Family(
        "phi3",
        "phi3",
        ("<|endoftext|>", "<s>", "<|user|>", "<|assistant|>", "<|system|>", "<|end|>"),
        "<|end|>",
        True,
        {"sliding_window": 11, "pad_token_id": None},
    ),
    "granite": Family(
        "granite",
        GRANITE_TEMPLATE,
        ("<|end_of_text|>", "<|start_of_role|>", "<|end_of_role|>"),
        "<|end_of_text|>",
        config={
            "logits_scaling": 4.0,
            "residual_multiplier": 0.5,
            "embedding_multiplier": 2.0,
            "attention_multiplier": 0.3,
        },
    ),
}


def read_template(template):
    if "{" in template:
        return template
    return (Path(find_spec("trl").origin).parent / "chat_templates" / f"{template}.jinja").read_text()


@cache
def make_tokenizer(name, template=None):
    family = FAMILIES[name]
    eos, bos, *others = family.special_tokens
    options = {
        "eos_token": eos,
        "bos_token": bos,
        "chat_template": read_template(template or family.template),
    }
    if family.is_sentencepiece:
        bpe = SentencePieceBPETokenizer()
        reserved = [*family.special_tokens, "<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
        letters = [chr(code) for code in range(33, 127)]
        bpe.train_from_iterator(CORPUS, 420, special_tokens=reserved, initial_alphabet=letters)
        model = json.loads(bpe.to_str())["model"]
        merges = [tuple(merge) for merge in model["merges"]]
        tokenizer = transformers.LlamaTokenizer(
            vocab=model["vocab"], merges=merges, add_bos_token=True, **options
        )
    else:
        bpe = ByteLevelBPETokenizer()
        bpe.train_from_iterator(CORPUS, 320, special_tokens=list(family.special_tokens))
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=bpe._tokenizer, **options)
    tokenizer.add_tokens([AddedToken(token, special=True, normalized=False) for token in others])
    if name == "qwen3":
        tokenizer.add_tokens(["<think>", "</think>"])
    return tokenizer


def make_model(name):
    family = FAMILIES[name]
    return models.make_base_model(
        family.architecture, vocab_size=len(make_tokenizer(name)) + 3, **family.config or {}
    )
