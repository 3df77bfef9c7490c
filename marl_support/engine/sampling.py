"""The interface between rollouts and whatever samples tokens. It imports no torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol


@dataclass(frozen=True, slots=True)
class SamplingRequest:
    adapter: str
    prompt: str
    """Text, or a `ChatPrompt`."""
    grammar: str | None = None
    count: int = 1
    seed: int | None = None
    """Fixes the samples, whatever else is in the batch. None requests the greedy completion."""
    temperature: float = 1.0
    stop_strings: tuple[str, ...] = ()
    """The text ends before the first of these. The completion keeps every sampled token."""
    max_new_tokens: int | None = None
    """None, here and in `top_p` and `top_k`, is the sampler's setting."""
    top_p: float | None = None
    top_k: int | None = None
    on_text: Callable[[int, str], None] | None = None
    """Called with a sample's index and its text so far, which is always a prefix of `Generation.text`."""
    is_cancelled: Callable[[], bool] | None = None
    """Polled before each token. True ends the request's samples as they are."""


@dataclass(slots=True)
class Completion:
    """A model's output as token ids. The last four lists cover the tokens that the model chose."""

    prompt: list[int]
    tokens: list[int] = field(default_factory=list)
    chosen: list[int] = field(default_factory=list)
    """Indices into `tokens`. The others were forced by the grammar."""
    masks: list[bytes | None] = field(default_factory=list)
    """The allowed tokens, one bit each. None allows all."""
    log_probs: list[float] = field(default_factory=list)
    entropies: list[float] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Generation:
    text: str
    completion: Completion | None = None
    truncated: bool = False
    """It reached `max_new_tokens`."""


class Sampler(Protocol):
    token_count: int
    """How many tokens have been computed so far."""

    def generate(self, requests: Sequence[SamplingRequest]) -> list[list[Generation]]:
        """`count` generations for each request, under the adapters' current weights."""

    def validate_request(self, request: SamplingRequest) -> int:
        """Raise `UserError` if `generate` would reject `request`. Return its prompt's token count."""

    def reset_prefix_cache(self) -> None:
        """Drop cached prefixes. It is called before the weights change."""
