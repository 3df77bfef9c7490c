"""The LoRA adapters of one base model: creation, storage, and which rows each one serves."""

import copy
import logging
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from marl_support.engine import architectures, loading
from marl_support.engine.linear import Route, RoutedLora
from marl_support.engine.settings import LoraSettings, check_adapter_name
from marl_support.errors import UserError

log = logging.getLogger(__name__)
ADAPTER_WEIGHTS = "adapter_model.safetensors"
PLAIN_LORA_FIELDS = (
    "r",
    "lora_alpha",
    "use_rslora",
    "rank_pattern",
    "alpha_pattern",
    "target_modules",
    "exclude_modules",
    "layers_to_transform",
    "layers_pattern",
)


class AdapterSet:
    """PEFT knows each adapter by a generated key, so a name such as `train` or `agent.1` is safe."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.route = Route()
        self.lora_layers: dict[str, RoutedLora] = {}
        self._keys: dict[str, str] = {}
        self._peft_model: Any = None
        decoder_layers = architectures.get_linear_layers(model.get_decoder())
        self._targets = sorted({name.rpartition(".")[2] for name in decoder_layers})
        # A vision tower's layers may have the same short names as the decoder's.
        inside = set(decoder_layers.values())
        self._excluded = [
            name
            for name, layer in architectures.get_linear_layers(model).items()
            if layer not in inside and name.rpartition(".")[2] in self._targets
        ]

    def add_adapter(self, name: str, lora: LoraSettings) -> None:
        """Add a new adapter to every linear layer of the top `lora.layers` decoder layers."""
        loading.check_lora_layers(lora, self.model.config)
        options: dict[str, Any] = {"target_modules": self._targets, "exclude_modules": self._excluded or None}
        if lora.layers:
            pattern, layers = architectures.get_decoder_layers(self.model)
            options |= {
                "layers_pattern": pattern,
                "layers_to_transform": [*range(len(layers))][-lora.layers :],
            }
        self._inject(
            name,
            LoraConfig(task_type="CAUSAL_LM", r=lora.rank, lora_alpha=lora.alpha or lora.rank, **options),
        )

    def add_stored_adapter(self, name: str, directory: Path) -> None:
        if any(".lora_A.w" not in key and ".lora_B.w" not in key for key in _read_weights(directory)):
            raise UserError(f"{directory} holds more than plain LoRA weights on linear layers.")
        try:
            stored = LoraConfig.from_pretrained(str(directory))
            self._inject(
                name, LoraConfig(task_type="CAUSAL_LM", **{f: getattr(stored, f) for f in PLAIN_LORA_FIELDS})
            )
        except (ValueError, TypeError, AttributeError) as error:
            raise UserError(
                f"{directory / 'adapter_config.json'} is not a LoRA config for {self.model.name_or_path}."
            ) from error
        self.load_weights(name, directory)
        expected, actual = stored.base_model_name_or_path, self.model.name_or_path
        # A directory may have been moved or copied, so two local paths are not compared.
        if (
            expected
            and actual
            and Path(expected).name != Path(actual).name
            and not _are_local(expected, actual)
        ):
            log.warning(f"The adapter in {directory} was trained on {expected}, but is loaded on {actual}.")

    def add_copy(self, name: str, original: str) -> None:
        self._inject(name, LoraConfig.from_peft_type(**self._get_config(original).to_dict()))
        self.copy_weights(name, original)

    @torch.no_grad()
    def copy_weights(self, name: str, original: str) -> None:
        for target, source in zip(self.parameters(name), self.parameters(original), strict=True):
            target.copy_(source)

    def load_weights(self, name: str, directory: Path) -> None:
        key = self._keys[name]
        try:
            loaded = set_peft_model_state_dict(self._peft_model, _read_weights(directory), key)
            if loaded.unexpected_keys or any(f".{key}." in missing for missing in loaded.missing_keys):
                raise RuntimeError("the layers differ")
        except RuntimeError as error:
            raise UserError(
                f"The adapter in {directory} was not made for {self.model.name_or_path}."
            ) from error

    def save_adapter(self, name: str, parent: Path, base: str, revision: str | None = None) -> None:
        """Write the plain PEFT directory `parent/name`, which names `base` at `revision` as its model."""
        check_adapter_name(name)
        config = copy.copy(self._get_config(name))
        config.base_model_name_or_path, config.revision, config.inference_mode = base, revision, True
        config.save_pretrained(str(parent / name))
        weights = get_peft_model_state_dict(
            self._peft_model, adapter_name=self._keys[name], save_embedding_layers=False
        )
        save_file(weights, parent / name / ADAPTER_WEIGHTS, metadata={"format": "pt"})

    def get_named_parameters(self, adapter: str) -> dict[str, nn.Parameter]:
        """Return the adapter's weights, by names that omit the adapter's own."""
        return {
            f"{name}.{factor}.weight": weight
            for name, layer in self.lora_layers.items()
            if adapter in layer.factors
            for factor, weight in zip(("lora_A", "lora_B"), layer.factors[adapter], strict=False)
        }

    def parameters(self, adapter: str) -> list[nn.Parameter]:
        return list(self.get_named_parameters(adapter).values())

    def _get_config(self, name: str) -> LoraConfig:
        return self._peft_model.peft_config[self._keys[name]]

    def _inject(self, name: str, config: LoraConfig) -> None:
        assert name not in self._keys, f"adapter {name!r} exists"
        loading.import_bitsandbytes_offline()
        key = f"adapter{len(self._keys):04}"
        config._register_custom_module({nn.Linear: RoutedLora, Conv1D: RoutedLora})
        if self._peft_model is None:
            self._peft_model = get_peft_model(self.model, config, adapter_name=key)
        else:
            self._peft_model.add_adapter(key, config)
        self._keys[name] = key
        self.lora_layers = {n: m for n, m in self.model.named_modules() if isinstance(m, RoutedLora)}
        for layer in self.lora_layers.values():
            layer.lora_A.float().requires_grad_()
            layer.lora_B.float().requires_grad_()
            layer.connect(self.route, self._keys)


def _are_local(*names: str) -> bool:
    return all(Path(name).is_absolute() or Path(name).is_dir() for name in names)


def _read_weights(directory: Path) -> dict[str, Tensor]:
    if not (path := directory / ADAPTER_WEIGHTS).is_file():
        raise UserError(f"{directory} is not a PEFT adapter directory: it has no {ADAPTER_WEIGHTS}.")
    try:
        return load_file(path)
    except SafetensorError as error:
        raise UserError(f"{path} is corrupt: {error}") from error
