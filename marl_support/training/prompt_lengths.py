"""Find a dataset row that is too long for the model, before training starts."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

from marl_support.envs.protocol import Split
from marl_support.errors import UserError
from marl_support.policies.lora import LoraPolicy
from marl_support.rollout.env_runner import EnvRunner

BATCH_SIZE = 256


def validate_lengths(policy: LoraPolicy, prompts: Iterable[tuple[str, str, int]]) -> None:
    """Each entry is a location for the error message, a prompt, and the tokens that must fit after it."""
    for batch in itertools.batched(prompts, BATCH_SIZE, strict=False):
        encoded = policy.tokenization.encode_prompts([prompt for _, prompt, _ in batch])
        for (location, _, completion_length), tokens in zip(batch, encoded, strict=True):
            try:
                policy.backbone.check_length(len(tokens) + completion_length)
            except UserError as error:
                raise UserError(f"{location} is too long. {error}") from error


def validate_scenario_lengths(
    runner: EnvRunner, policies: Mapping[str, LoraPolicy], seeds: Mapping[Split, Sequence[int]]
) -> None:
    """Check each role's first prompt in these scenarios."""
    for split, split_seeds in seeds.items():
        for batch in itertools.batched(split_seeds, BATCH_SIZE, strict=False):
            locations = [runner.env.describe_scenario(seed, split) for seed in batch]
            prompts = [runner.reset(seed, split).prompts for seed in batch]
            for role, policy in policies.items():
                index, length = runner.env.roles.index(role), policy.sampling.max_new_tokens
                entries = zip(locations, prompts, strict=True)
                validate_lengths(policy, [(location, texts[index], length) for location, texts in entries])
