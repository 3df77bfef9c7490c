"""Roles played by LoRA adapters on one base model."""

from collections.abc import Sequence

from marl_support.engine.backbone import Backbone
from marl_support.engine.sampler import TrieSampler
from marl_support.engine.sampling import Generation, Sampler, SamplingRequest
from marl_support.engine.settings import SamplingSettings
from marl_support.engine.tokenization import Tokenization
from marl_support.policies.base import Policy, Request


class LoraPolicy(Policy):
    def __init__(self, backbone: Backbone, tokenization: Tokenization, sampling: SamplingSettings) -> None:
        self.backbone, self.tokenization, self.sampling = backbone, tokenization, sampling
        self.sampler: Sampler = TrieSampler(backbone, tokenization, sampling)
        self.adapters: dict[str, str] = {}
        """Each role's adapter. Roles may share one. A role that is missing uses the adapter of its name."""
        self.temperatures: dict[str, float] = {}
        """The roles whose temperature is not `sampling.temperature`."""

    def get_adapter(self, role: str) -> str:
        return self.adapters.get(role, role)

    def get_temperature(self, role: str) -> float:
        return self.temperatures.get(role, self.sampling.temperature)

    def generate(self, requests: Sequence[Request]) -> list[list[Generation]]:
        return self.sampler.generate(
            [
                SamplingRequest(
                    adapter=self.get_adapter(request.role),
                    prompt=request.prompt,
                    grammar=request.observation.grammar,
                    count=request.count,
                    seed=request.seed,
                    temperature=self.get_temperature(request.role),
                    stop_strings=request.stop_strings,
                )
                for request in requests
            ]
        )

    def reset_prefix_cache(self) -> None:
        self.sampler.reset_prefix_cache()
