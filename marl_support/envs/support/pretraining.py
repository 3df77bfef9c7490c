"""Noise for nano's pre-training prompts. A model that small otherwise fails on any new wording."""

import re
from collections.abc import Sequence
from random import Random

from marl_support.envs.support.scenario import Scenario

CUSTOMER_NOISE_RATE = 0.6
RECOMBINATION_RATE = 0.35


def build_substitutions(scenario: Scenario, other_text: str, rng: Random) -> dict[str, str]:
    """Only words of the train split and of `other_text` are used."""
    spec, substitutions = scenario.domain.spec, {}
    if rng.random() < CUSTOMER_NOISE_RATE:
        substitutions[scenario.ticket.text] = _garble(scenario.ticket.text, other_text, rng)
    if rng.random() < RECOMBINATION_RATE:
        finding = scenario.issues[0].record.finding
        text = scenario.get_finding_text(finding)
        substitutions[f" {text}"] = f" {_recombine(text, spec.findings[finding].train, rng)}"
    if rng.random() < RECOMBINATION_RATE:
        notes = spec.risk_notes[scenario.risk] if scenario.risk else spec.harmless_notes
        substitutions[f"Risk: {scenario.risk_note}"] = (
            f"Risk: {_recombine(scenario.risk_note, notes.train, rng)}"
        )
    return substitutions


def _garble(text: str, other_text: str, rng: Random) -> str:
    """Misspell the words of `text` and mix in words of `other_text`."""
    words = text.split()
    pool = ["".join(rng.sample(word, len(word))) if rng.random() < 0.5 else word for word in words]
    pool += re.findall(r"\b[a-z]+\b", other_text)[-len(words) - 8 :]
    return " ".join(rng.choices(pool, k=rng.randint(1, len(words) + 4)))


def _recombine(text: str, synonyms: Sequence[str], rng: Random) -> str:
    """Replace one word of `text` with a word of its `synonyms`, or add one, and shuffle the words."""
    words = text.split()
    rng.shuffle(words)
    words = words[len(words) > 2 and rng.random() < 0.5 :]
    words.insert(rng.randint(0, len(words)), rng.choice(" ".join(synonyms).split()))
    return " ".join(dict.fromkeys(words))
