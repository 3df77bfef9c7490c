"""The speed workloads' task, as functions with CoMLRL's signatures. Both sides of a comparison call these.

Prompts are random words of one token each. Samples therefore differ, and a trie shares only what the
tree's shape shares. Rewards are random, so no group ties.
"""

import os
import random
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

lazy from transformers import AutoTokenizer

MODEL = os.environ.get("BENCHMARK_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
TURN_TOKENS = 64
_rng = random.Random(0)


@cache
def load_tokenizer() -> Any:
    return AutoTokenizer.from_pretrained(MODEL)


@cache
def _list_words() -> list[str]:
    return sorted(
        f" {token[1:]}" for token in load_tokenizer().get_vocab() if re.fullmatch("Ġ[a-z]{4,}", token)
    )


def make_text(token_count: int) -> str:
    return "".join(_rng.choices(_list_words(), k=token_count))


def format_prompt(item: dict[str, Any]) -> str:
    return make_text(item["tokens"])


def compute_reward(*completions: list[str]) -> list[float]:
    return [_rng.random()]


def make_next_prompts(
    prompt: str,
    agent_completions: Sequence[str],
    num_agents: int,
    prompt_history_per_agent: Sequence[Sequence[str]],
    response_history_per_agent: Sequence[Sequence[str]],
) -> list[str]:
    turns = zip(prompt_history_per_agent, agent_completions, strict=True)
    return [prompts[-1] + completion + make_text(TURN_TOKENS) for prompts, completion in turns]
