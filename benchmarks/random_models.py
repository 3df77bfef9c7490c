"""Models with random weights in the shapes of real ones, and a tokenizer for them. Nothing is downloaded."""

import itertools
import string
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

FIELDS = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
)
SHAPES = {
    "tiny": ("llama", (1024, 64, 128, 2, 4, 2)),
    "small": ("llama", (32000, 1024, 2816, 4, 8, 2)),
    "qwen2.5-3b": ("qwen2", (151936, 2048, 11008, 36, 16, 2)),
    "llama3-8b": ("llama", (128256, 4096, 14336, 32, 32, 8)),
}


def make_tokenizer(vocabulary_size: int) -> PreTrainedTokenizerFast:
    """Apart from the 256 bytes and two special tokens, each token is a space and four letters."""
    words = ("Ġ" + "".join(letters) for letters in itertools.product(string.ascii_lowercase, repeat=4))
    tokens = itertools.chain(("<|end|>", "<|pad|>"), sorted(pre_tokenizers.ByteLevel.alphabet()), words)
    vocabulary = dict(zip(tokens, range(vocabulary_size), strict=False))
    tokenizer = Tokenizer(models.BPE(vocabulary, [], ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|end|>", pad_token="<|pad|>")


def save_model(shape: str, directory: Path) -> str:
    architecture, sizes = SHAPES[shape]
    config = AutoConfig.for_model(
        architecture,
        **dict(zip(FIELDS, sizes, strict=True)),
        tie_word_embeddings=architecture == "qwen2",
        max_position_embeddings=8192,
        bos_token_id=None,
        eos_token_id=0,
    )
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(directory)
    torch.cuda.empty_cache()
    make_tokenizer(config.vocab_size).save_pretrained(directory)
    return str(directory)
