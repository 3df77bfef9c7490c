"""Supervised fine-tuning on a teacher's completions."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
lazy import torch

from marl_support.engine.sampling import Completion
from marl_support.engine.trie import get_common_prefix_length
from marl_support.policies.base import make_scripted_team
from marl_support.rollout.collector import collect_rollouts
from marl_support.rollout.env_runner import EnvRunner
lazy from marl_support.engine import scoring
lazy from marl_support.policies.lora import LoraPolicy

ALTERNATIVE_TOKENS = 4
"""How many tokens of a further draw are imitated, from the one at which it differs from the first draw."""


class SFTExample(NamedTuple):
    role: str
    prompt: str
    completions: list[str]
    """Equally likely draws from the teacher. The episode continued with the first."""


def collect_demonstrations(
    runner: EnvRunner, teacher: str, seeds: Iterable[int], draws: int = 1
) -> list[SFTExample]:
    examples, player = [], runner.env.players[teacher]
    for rollout in collect_rollouts(runner, make_scripted_team(runner.env, teacher), seeds, "train"):
        for index, node in enumerate(rollout.tree.nodes):
            for role, (sample,) in node.samples.items():
                completions = [sample.text]
                if draws > 1:
                    observation = runner.env.observe(rollout.episodes[index].state, role)
                    completions += [player(replace(observation, luck=str(draw))) for draw in range(1, draws)]
                examples.append(SFTExample(role, node.get_prompt(role), completions))
    return examples


def _truncate_alternative(tokens: list[int], first: list[int]) -> list[int]:
    """Draws with a common prefix are cut at the same index, so each token's target stays the teacher's."""
    return tokens[: get_common_prefix_length(np.array(tokens), np.array(first)) + ALTERNATIVE_TOKENS]


def accumulate_gradients(
    policy: LoraPolicy, adapter: str | None, examples: Sequence[SFTExample], example_count: int
) -> float:
    """Add the gradient of the negative log-likelihood divided by `example_count`, and return that loss.

    Every token is a target, with no grammar, so the adapter also works without one.
    """
    if not examples:
        return 0.0
    targets, probabilities = [], []
    prompts = policy.tokenization.encode_prompts([example.prompt for example in examples])
    for example, prompt in zip(examples, prompts, strict=True):
        counts = Counter(example.completions)
        probabilities += [count / counts.total() for count in counts.values()]
        first, *others = policy.tokenization.encode_completions(list(counts))
        targets += [
            Completion(prompt, tokens, list(range(len(tokens))), [None] * len(tokens), [0.0] * len(tokens))
            for tokens in (first, *(_truncate_alternative(other, first) for other in others))
        ]
    weights = torch.tensor(probabilities, device=policy.backbone.device)
    return scoring.backward(
        policy.backbone,
        policy.tokenization,
        adapter,
        targets,
        lambda scored: -scored.log_prob * weights[scored.owner] / example_count,
    )
