"""Convert a SmolLM2 checkpoint to a 16-bit GGUF file for llama.cpp.

python -m tests.llm.convert_to_gguf OUTPUT.gguf [MODEL]
"""

import argparse
import json
from pathlib import Path

import gguf
import numpy as np
from safetensors.torch import load_file
from transformers.utils import cached_file

from marl_support.engine.loading import cap_hub_timeout

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def read_json(model, filename):
    return json.loads(Path(cached_file(model, filename)).read_bytes())


def add_architecture(writer, config):
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    for add_value, key in (
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
        (writer.add_bos_token_id, "bos_token_id"),
        (writer.add_eos_token_id, "eos_token_id"),
    ):
        add_value(config[key])


def add_tokenizer(writer, tokenizer, chat_template):
    tokens_by_id = {token_id: token for token, token_id in tokenizer["model"]["vocab"].items()}
    token_types = [gguf.TokenType.NORMAL] * len(tokens_by_id)
    for token in tokenizer["added_tokens"]:
        token_types[token["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokens_by_id[token_id] for token_id in range(len(tokens_by_id))])
    writer.add_token_types(token_types)
    writer.add_token_merges([" ".join(np.atleast_1d(merge)) for merge in tokenizer["model"]["merges"]])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat_template)


def interleave_rotary_rows(weight, head_size):
    """transformers rotates row i of a head with row i + head_size / 2, and llama.cpp with its neighbour."""
    order = np.arange(len(weight)).reshape(-1, 2, head_size // 2).swapaxes(1, 2)
    return weight[order.ravel()]


def convert_model(model, output):
    cap_hub_timeout()
    config, partial = read_json(model, "config.json"), output.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, gguf.MODEL_ARCH_NAMES[gguf.MODEL_ARCH.LLAMA])
    add_architecture(writer, config)
    add_tokenizer(
        writer, read_json(model, "tokenizer.json"), read_json(model, "tokenizer_config.json")["chat_template"]
    )
    tensor_names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(cached_file(model, "model.safetensors")).items():
        weight = tensor.float().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weight = interleave_rotary_rows(weight, config["hidden_size"] // config["num_attention_heads"])
        dtype = np.float32 if weight.ndim == 1 else np.float16
        writer.add_tensor(
            f"{tensor_names.get_name(name.removesuffix('.weight'))}.weight", weight.astype(dtype)
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.replace(output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    arguments = parser.parse_args()
    convert_model(arguments.model, arguments.output)
