"""Reads what a message tells the customer. `docs/messages.md` describes the method and its errors."""

from marl_support.envs.support.messages.classifier import (
    CLASSIFIER_VERSION,
    MessageClassifier,
    MessageResult,
    Sums,
)

__all__ = ["CLASSIFIER_VERSION", "MessageClassifier", "MessageResult", "Sums"]
