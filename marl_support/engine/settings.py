"""Typed settings for models, adapters and sampling."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializationInfo,
    field_serializer,
)

from marl_support.errors import UserError

NANO = "nano"
"""The `model.name` of the small model that this package pre-trains."""


def check_adapter_name(name: str) -> None:
    """An adapter's name is also the name of its directory."""
    if not name.strip() or name in (".", "..") or set(name) & set("/\\\0") or len(name.encode()) > 200:
        raise UserError(f"The role or adapter name {name!r} cannot be used as a directory name. Rename it.")


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def select_from(cls, config: Mapping[str, Any]) -> Self:
        """Validate the keys of `config` that are fields of this class."""
        return cls.model_validate({name: config[name] for name in cls.model_fields if name in config})


class NanoSettings(Settings):
    width: Annotated[int, Field(gt=0, multiple_of=32)] = 128
    layers: PositiveInt = 4
    vocabulary: Annotated[int, Field(ge=300)] = 1536
    steps: NonNegativeInt = 1500
    examples: PositiveInt = 12
    draws: PositiveInt = 12
    learning_rate: PositiveFloat = 0.002
    seed: NonNegativeInt = 0


class ModelSettings(Settings):
    name: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    revision: str | None = None
    """A branch, tag or commit on the Hub. None is `main`."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    load_in_4bit: bool = False


class LoraSettings(Settings):
    rank: PositiveInt = 16
    alpha: PositiveInt | None = None
    """None is `rank`."""
    layers: PositiveInt | None = None
    """How many of the top decoder layers get an adapter. None is all of them."""

    @field_serializer("alpha")
    def _serialize_alpha(self, alpha: int | None, info: SerializationInfo) -> int | None:
        """A stored config holds the number. The defaults keep None, so that it follows `rank`."""
        return alpha if info.context == "defaults" else alpha or self.rank


class SamplingSettings(Settings):
    temperature: PositiveFloat = 1.0
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    top_k: NonNegativeInt | None = None
    max_new_tokens: PositiveInt = 64
    min_new_tokens: NonNegativeInt = 0
    cache_mib: PositiveInt = 1024
    """The sampler's keys and values."""
    activation_cache_mib: NonNegativeInt = 1408
    """The sampler's activations that a CPU keeps for the update, which then skips their forward pass."""
    cuda_graphs: bool = False
    """Replay the sampler's small passes as CUDA graphs. It has no effect on a CPU."""


class PolicySettings(SamplingSettings):
    model: ModelSettings = ModelSettings()
    nano: NanoSettings = NanoSettings()
    lora: LoraSettings = LoraSettings()
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:[0-9]+)?)$")] = "auto"
    token_budget: PositiveInt | None = None
    """The tokens in one pass. None is 1,024 on a CPU, and up to 8,192 on a GPU, by its memory."""
    activation_checkpointing: bool = False
