"""What a model's config says about whether the engine can run it, and at what size. No weights are read."""

from typing import Any

lazy import torch
lazy import transformers
lazy from transformers.pytorch_utils import Conv1D

from marl_support.errors import UserError

ATTENTION_LAYER_TYPES = {"full_attention", "sliding_attention"}
UNSUPPORTED_TYPES = {"stablelm": "its layers do not pass arguments on to the attention function"}
CPU_TOKEN_BUDGET, GPU_TOKEN_BUDGET = 1024, 8192


def make_unsupported_error(config: Any, reason: str) -> UserError:
    name = f"model.name={config.name_or_path}" if config.name_or_path else "The model"
    return UserError(
        f"{name} ({config.model_type}) cannot be run exactly on a token trie: {reason}. "
        "Choose an attention-only model, such as Llama, Qwen2.5, Qwen3, Mistral, Gemma, Phi or Granite."
    )


def build_meta_model(config: Any) -> Any:
    """Return the model's modules with no storage."""
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)


def check_architecture(model: Any) -> None:
    """Raise `UserError` unless tokens interact only through causal attention. `model` may be on `meta`."""
    config = model.config.get_text_config()
    other_types = sorted(set(getattr(config, "layer_types", None) or ()) - ATTENTION_LAYER_TYPES)
    if other_types:
        reason = f"it has layers of type {', '.join(other_types)}"
    elif not model.is_backend_compatible():
        reason = "transformers cannot replace its attention function"
    elif config.model_type in UNSUPPORTED_TYPES:
        reason = UNSUPPORTED_TYPES[config.model_type]
    elif any(isinstance(module, torch.nn.Conv1d) for module in model.get_decoder().modules()):
        reason = "it has convolution layers"
    elif any(name.endswith(".sinks") for name, _ in model.named_parameters()):
        reason = "it uses attention sinks"
    elif getattr(config, "use_bidirectional_attention", None) in (True, "all"):
        reason = "its attention is bidirectional"
    elif model.get_decoder() is model:
        reason = "it has no separate text decoder"
    else:
        return
    raise make_unsupported_error(model.config, reason)


def get_context_length(config: Any) -> int:
    """Return the longest sequence that the model reads at fixed rotary frequencies."""
    config = config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        return rope["original_max_position_embeddings"]
    return getattr(config, "max_position_embeddings", None) or 2**20


def get_linear_layers(module: torch.nn.Module) -> dict[str, Any]:
    return {n: layer for n, layer in module.named_modules() if isinstance(layer, torch.nn.Linear | Conv1D)}


def get_decoder_layers(model: Any) -> tuple[str, torch.nn.ModuleList]:
    """Return the attribute name and the list of the text decoder's layers."""
    count = model.config.get_text_config().num_hidden_layers
    return next(
        (name.rpartition(".")[2], module)
        for name, module in model.get_decoder().named_modules()
        if isinstance(module, torch.nn.ModuleList) and len(module) == count
    )


def get_linear_width(model: Any) -> int:
    """Return the sum of the input and output widths of the decoder's linear layers."""
    return sum(
        layer.in_features + layer.out_features
        if isinstance(layer, torch.nn.Linear)
        else sum(layer.weight.shape)
        for layer in get_linear_layers(model.get_decoder()).values()
    )


def get_key_value_widths(config: Any) -> list[int]:
    """Return how many numbers a token's keys and values have in each layer."""
    return [_get_key_value_width(config.per_layer_config[i]) for i in range(config.num_hidden_layers)]


def _get_key_value_width(config: Any) -> int:
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    return 2 * heads * (getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads)


def get_cache_bytes_per_token(config: Any, dtype: torch.dtype) -> int:
    return (sum(get_key_value_widths(config)) + config.hidden_size) * dtype.itemsize


def get_activation_bytes_per_token(model: Any, dtype: torch.dtype, activation_checkpointing: bool) -> float:
    """Estimate what autograd keeps for each token of an update's pass."""
    fraction = 0.05 + 1 / model.config.get_text_config().num_hidden_layers if activation_checkpointing else 1
    return 1.3 * get_linear_width(model) * dtype.itemsize * fraction


def choose_token_budget(model: Any, device: torch.device, dtype: torch.dtype, checkpointing: bool) -> int:
    """On a GPU, return the largest power of two whose activations fit in a third of the memory."""
    if device.type == "cpu":
        return CPU_TOKEN_BUDGET
    memory = torch.cuda.get_device_properties(device).total_memory
    fitting = int(memory / 3 / get_activation_bytes_per_token(model, dtype, checkpointing))
    return min(1 << max(fitting.bit_length() - 1, 8), GPU_TOKEN_BUDGET)
