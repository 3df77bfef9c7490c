"""Where the warm start's examples come from: a scripted teacher, or logged conversations."""

import itertools
from collections.abc import Mapping, Sequence

from marl_support.policies.lora import LoraPolicy
from marl_support.rollout.env_runner import EnvRunner
from marl_support.rollout.global_random import seed_global_generators
from marl_support.training import sft
from marl_support.training.conversations import Conversation
from marl_support.training.prompt_lengths import validate_lengths
from marl_support.training.scenarios import get_epoch_indices, get_scenario_seeds
from marl_support.training.settings import WarmStartSettings

WARMUP_SHARE, DECAY_SHARE = 0.05, 0.4
MAX_ATTEMPTS = 8
"""How many batches of episodes a step plays at most, to find those of a role that seldom acts."""
CALIBRATION_EPISODES, CALIBRATION_DRAWS = 96, 8


class ExampleSource:
    def __init__(
        self,
        settings: WarmStartSettings,
        runner: EnvRunner,
        roles: Sequence[str],
        seed: int,
        conversations: Sequence[Conversation] | None,
    ) -> None:
        self.settings, self.runner, self.roles = settings, runner.copy_without_llm(), roles
        self._stream = f"warm {seed}"
        self._conversations = conversations and {
            role: [conversation for conversation in conversations if conversation.role == role]
            for role in roles
        }

    def get_examples(self, step: int) -> dict[str, list[sft.SFTExample]]:
        """Each role's examples for one step."""
        count = self.settings.episodes
        if self._conversations:
            return {
                role: [
                    example
                    for index in get_epoch_indices(len(own), self._stream, step * count, count)
                    for example in own[index].examples
                ]
                for role, own in self._conversations.items()
                if own
            }
        episodes: dict[str, list[list[sft.SFTExample]]] = {role: [] for role in self.roles}
        for attempt in range(MAX_ATTEMPTS):
            stream = f"{self._stream} {attempt}" if attempt else self._stream
            for seed in get_scenario_seeds(self.runner.env, stream, step * count, count):
                examples = sft.collect_demonstrations(
                    self.runner, self.settings.teacher, [seed], self.settings.draws
                )
                for role, own in episodes.items():
                    if len(own) < count and (acted := [one for one in examples if one.role == role]):
                        own.append(acted)
            if all(len(own) == count for own in episodes.values()):
                break
        return {role: list(itertools.chain(*own)) for role, own in episodes.items()}


def collect_calibration_examples(runner: EnvRunner, teacher: str) -> list[sft.SFTExample]:
    """Typical text of the task, the same in every run. Without the teacher there is none."""
    if teacher not in runner.env.players:
        return []
    seeds = get_scenario_seeds(runner.env, "calibration", 0, CALIBRATION_EPISODES)
    with seed_global_generators(0, "calibration"):
        return sft.collect_demonstrations(runner.copy_without_llm(), teacher, seeds, CALIBRATION_DRAWS)


def list_first_prompts(runner: EnvRunner) -> list[sft.SFTExample]:
    seeds = get_scenario_seeds(runner.env, "calibration", 0, CALIBRATION_EPISODES)
    with seed_global_generators(0, "calibration"):
        return [
            sft.SFTExample(role, prompt, [])
            for seed in seeds
            for role, prompt in zip(runner.env.roles, runner.reset(seed, "train").prompts, strict=True)
        ]


def validate_conversation_lengths(
    conversations: Sequence[Conversation], policies: Mapping[str, LoraPolicy]
) -> None:
    for role, policy in policies.items():
        encode = policy.tokenization.encode_completions
        entries = (
            (conversation.location, example.prompt, len(encode(example.completions)[0]))
            for conversation in conversations
            if conversation.role == role
            for example in conversation.examples
        )
        validate_lengths(policy, entries)
