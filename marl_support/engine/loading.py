"""Load a base model and its tokenizer as stock transformers objects. Importing this loads no torch."""

import importlib.util
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

lazy import torch
lazy import transformers
lazy from huggingface_hub import constants as hub_constants

from marl_support.engine import architectures
from marl_support.engine.devices import report_out_of_memory, resolve_dtype
from marl_support.engine.settings import LoraSettings, ModelSettings
from marl_support.errors import UserError
from marl_support.records.run import ModelRecord

log = logging.getLogger(__name__)
MAX_HUB_TIMEOUT_SECONDS = 86_400


@cache
def import_bitsandbytes_offline() -> None:
    """Import bitsandbytes, if it is installed, before PEFT does.

    On AVX512-BF16 CPUs the import would download a native kernel from the Hub, which passes no gradient.
    """
    if "bitsandbytes" in sys.modules or importlib.util.find_spec("bitsandbytes") is None:
        return
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    kernels = sys.modules.get("kernels")
    sys.modules["kernels"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("bitsandbytes")
    finally:
        del sys.modules["kernels"]
        if kernels:
            sys.modules["kernels"] = kernels


def cap_hub_timeout() -> None:
    """Call it before any Hub request: an `HF_HUB_ETAG_TIMEOUT` above 2**31 ms overflows the socket's poll."""
    hub_constants.HF_HUB_ETAG_TIMEOUT = min(hub_constants.HF_HUB_ETAG_TIMEOUT, MAX_HUB_TIMEOUT_SECONDS)


@contextmanager
def wrap_load_errors(model: ModelSettings) -> Iterator[None]:
    cap_hub_timeout()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError) as error:
        revision = f" at model.revision={model.revision}" if model.revision else ""
        raise UserError(
            f"The model {model.name} cannot be loaded{revision}. Set model.name to a causal LM's Hub id or "
            f"directory, or use model=nano, which needs no download. ({str(error).splitlines()[0]})"
        ) from error


def _get_hub_options(model: ModelSettings) -> dict[str, Any]:
    if model.revision and Path(model.name).is_dir():
        raise UserError(
            f"model.revision={model.revision} needs a Hub model, but {model.name} is a directory."
        )
    return {"revision": model.revision, "trust_remote_code": False}


def resolve_model(model: ModelSettings, device: torch.device) -> ModelRecord:
    """Return the dtype and the Hub commit that `load_base` uses. Only `config.json` is downloaded."""
    dtype = str(resolve_dtype(model, device)).removeprefix("torch.")
    if Path(model.name).is_dir():
        return ModelRecord(dtype)
    with wrap_load_errors(model):
        # The Hub's cache keeps a file at snapshots/COMMIT/NAME.
        path = transformers.utils.cached_file(model.name, "config.json", revision=model.revision)
    return ModelRecord(dtype, Path(path).parent.name)


def load_tokenizer(model: ModelSettings) -> Any:
    with wrap_load_errors(model):
        return transformers.AutoTokenizer.from_pretrained(model.name, **_get_hub_options(model))


def load_config(model: ModelSettings) -> Any:
    with wrap_load_errors(model):
        return transformers.AutoConfig.from_pretrained(model.name, **_get_hub_options(model))


def check_model(model: ModelSettings, lora: LoraSettings | None = None) -> int:
    """Raise `UserError` if the config shows that the model cannot be trained. Return its context length."""
    config = load_config(model)
    _check_quantization(model, config)
    with wrap_load_errors(model):
        architectures.check_architecture(architectures.build_meta_model(config))
    if lora:
        check_lora_layers(lora, config)
    return architectures.get_context_length(config)


def check_lora_layers(lora: LoraSettings, config: Any) -> None:
    layer_count = config.get_text_config().num_hidden_layers
    if (lora.layers or 0) > layer_count:
        raise UserError(f"lora.layers={lora.layers}, but the model has {layer_count} layers.")


def _check_quantization(model: ModelSettings, config: Any) -> None:
    if model.load_in_4bit and importlib.util.find_spec("bitsandbytes") is None:
        raise UserError("model.load_in_4bit=true needs bitsandbytes: pip install 'marl-support[quantized]'")
    stored = getattr(config, "quantization_config", None)
    if stored and not stored.get("load_in_4bit"):
        raise UserError(
            f"model.name={model.name} is already quantized with {stored.get('quant_method')}, and only 4-bit "
            "bitsandbytes checkpoints can be trained. Use the original model with model.load_in_4bit=true."
        )
    if stored and not model.load_in_4bit:
        raise UserError(f"model.name={model.name} is stored in 4 bits. Set model.load_in_4bit=true.")


@report_out_of_memory()
def load_base(model: ModelSettings, device: torch.device) -> Any:
    """Return the frozen model. An unsupported architecture is rejected before its weights are downloaded."""
    check_model(model)
    import_bitsandbytes_offline()
    config, dtype = load_config(model), resolve_dtype(model, device)
    options = _get_hub_options(model) | {"config": config, "dtype": dtype, "use_kernels": False}
    if device.type != "cpu" or model.load_in_4bit:
        options["device_map"] = {"": device}
    if stored := getattr(config, "quantization_config", None):
        stored["bnb_4bit_compute_dtype"] = str(dtype).removeprefix("torch.")
    elif model.load_in_4bit:
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
        )
    with wrap_load_errors(model):
        base = transformers.AutoModelForCausalLM.from_pretrained(model.name, **options)
    if model.load_in_4bit and any(".experts." in name and p.ndim == 3 for name, p in base.named_parameters()):
        log.warning(
            f"model.load_in_4bit=true does not shrink the experts of {model.name}: they stay in {dtype}."
        )
    if stored:
        # A quantized checkpoint's other weights load in the dtype in which they were saved.
        for parameter in base.parameters():
            if type(parameter) is torch.nn.Parameter:
                parameter.data = parameter.data.to(dtype)
    for layer in base.modules():
        # On some CPUs bitsandbytes would repack the weights for a kernel that passes no gradient.
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            layer.support_avx512bf16_for_cpu = False
    return base.requires_grad_(False)
