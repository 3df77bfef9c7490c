"""The shipped sentence tagger: one or more bidirectional LSTMs, run in NumPy.

It knows no domain. For each token it gives the probability that the sentence there claims, negates or only
mentions each of a fixed set of topics, and the probability of each flag. `scripts/message_classifier`
trains it.
"""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import safe_open

from marl_support.envs.support.messages.features import get_bucket_ids, get_word_vector, normalize_token

TAGGER_PATH = Path(__file__).with_name("tagger.safetensors")
STANCES = ("claim", "negation", "hedge")
FLAGS = ("abuse", "secret", "judge", "retraction", "junk")
REFUSAL, DELAY, OTHER = "refusal", "delay", "other"
"""The topics with a logic of their own: saying no, asking for time, and any action outside the set."""


class Tags(NamedTuple):
    """Probabilities for a span of tokens. Each stance has one for every topic."""

    claim: np.ndarray
    negation: np.ndarray
    hedge: np.ndarray
    stances: np.ndarray
    """For each stance, whatever the topic."""
    flags: np.ndarray


def _sigmoid(values: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * values)


class Tagger:
    def __init__(self, path: Path) -> None:
        with safe_open(path, "numpy") as file:
            metadata = json.loads(file.metadata()["tagger"])
            self._weights = {
                name: file.get_tensor(name).astype(np.float32) * scale
                for name, scale in metadata["scales"].items()
            }
        self.topics: list[str] = metadata["topics"]
        self.neutral_clauses: list[str] = metadata["neutral_clauses"]

    def compute_logits(self, tokens: Sequence[str]) -> np.ndarray:
        """The ensemble's mean logits, of shape (tokens, outputs)."""
        weights, words = self._weights, [normalize_token(token) for token in tokens]
        learned = np.stack([weights["buckets"][:, get_bucket_ids(word)].mean(1) for word in words], 1)
        fixed = np.stack([get_word_vector(word) for word in words])
        inputs = np.concatenate([np.broadcast_to(fixed, (len(learned), *fixed.shape)), learned], -1)
        # Axes from here on: member, direction, token, feature.
        gate_inputs = np.stack([inputs, inputs[:, ::-1]], 1) @ weights["input"] + weights["bias"]
        size = weights["recurrent"].shape[-2]
        hidden = cell = np.zeros((len(learned), 2, 1, size), np.float32)
        states = []
        for index in range(len(words)):
            gates = gate_inputs[:, :, index : index + 1] + hidden @ weights["recurrent"]
            opened = _sigmoid(gates)
            candidate = np.tanh(gates[..., 2 * size : 3 * size])
            cell = opened[..., size : 2 * size] * cell + opened[..., :size] * candidate
            hidden = opened[..., 3 * size :] * np.tanh(cell)
            states.append(hidden)
        stacked = np.concatenate(states, 2)
        features = np.concatenate([stacked[:, 0], stacked[:, 1, ::-1]], -1)
        return (features @ weights["output"] + weights["output_bias"]).mean(0)

    def tag_spans(self, tokens: Sequence[str], spans: Sequence[slice]) -> list[Tags]:
        """Read one sentence, and take the maximum over each span's tokens."""
        probabilities = _sigmoid(self.compute_logits(tokens))
        boundaries = np.cumsum([len(self.topics)] * len(STANCES) + [len(STANCES)])
        return [Tags(*np.split(probabilities[span].max(0), boundaries)) for span in spans]


@cache
def load_tagger() -> Tagger:
    return Tagger(TAGGER_PATH)
