"""A critic: an adapter and a value head on a role's base model, trained on one-step TD targets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from marl_support.algorithms.advantages import get_role_reward
from marl_support.algorithms.learner import Learner
from marl_support.algorithms.settings import LearningSettings
from marl_support.engine import trie
from marl_support.engine.devices import report_out_of_memory
from marl_support.engine.settings import LoraSettings
from marl_support.policies.lora import LoraPolicy
from marl_support.records.tree import Sample
from marl_support.rollout.collector import Rollout


@dataclass
class Turn:
    prompts: dict[str, str]
    samples: dict[str, Sample] = field(default_factory=dict)
    reward: float = 0.0


def compute_td_targets(rewards: Tensor, values: Tensor, discount: float) -> Tensor:
    """r + discount * the next turn's value. Nothing is bootstrapped after an episode's last turn."""
    return rewards + discount * torch.cat((values[1:], values.new_zeros(1))).detach()


def _pool_hidden_states(hidden: Tensor, path: np.ndarray, spans: list[list[slice]]) -> Tensor:
    """The mean state over each span of one episode's tokens: [turns, spans, width]."""
    slots = [path[span] for turn in spans for span in turn]
    states = hidden[np.concatenate(slots)].float().split([len(part) for part in slots])
    return torch.stack([part.mean(0) for part in states]).unflatten(0, (len(spans), -1))


class Critic:
    """Reads an episode as one sequence, and gives a value at each turn.

    With `role=None` it reads every role's prompts and serves them all. Otherwise it serves that role.
    """

    def __init__(
        self,
        role: str | None,
        roles: Sequence[str],
        policy: LoraPolicy,
        lora: LoraSettings,
        settings: LearningSettings,
    ) -> None:
        self.role, self.roles, self.policy, self.settings = role, roles, policy, settings
        self.name = role or "team"
        self.adapter = f"critic_{self.name}"
        backbone = policy.backbone
        backbone.add_adapter(self.adapter, lora)
        self.head = torch.nn.Linear(backbone.config.hidden_size, 1, device=backbone.device)
        for parameter in self.head.parameters():
            torch.nn.init.zeros_(parameter)
        self.learner = Learner(self.adapter, backbone, dict(self.head.named_parameters("value_head")))

    @report_out_of_memory()
    def accumulate_gradients(self, rollouts: Sequence[Rollout], turn_count: int) -> list[float]:
        """Set the samples' advantages, and add the gradient of the loss divided by `turn_count`.

        Return each turn's loss, the squared TD error.
        """
        episodes = [episode for rollout in rollouts for episode in self._split_episodes(rollout)]
        encoded = [self._encode_episode(episode) for episode in episodes]
        turn_losses: list[float] = []
        for pack, hidden, paths in self.policy.backbone.encode(self.adapter, [ids for ids, _ in encoded]):
            errors = [
                self._compute_td_errors(
                    episodes[index], self.compute_values(_pool_hidden_states(hidden, path, encoded[index][1]))
                )
                for index, path in zip(pack, paths, strict=True)
            ]
            squared_errors = torch.cat(errors).square()
            (squared_errors.sum() / turn_count).backward()
            turn_losses += squared_errors.detach().sum(1).tolist()
        return turn_losses

    def compute_values(self, hidden: Tensor) -> Tensor:
        return self.head(4 * torch.nn.functional.normalize(hidden, dim=-1))[..., 0]

    def _compute_td_errors(self, episode: list[Turn], values: Tensor) -> Tensor:
        """`values` is [turns, 1] for V, and [turns, 2] for V before the completions and Q after them."""
        rewards = torch.tensor([turn.reward for turn in episode], device=values.device)
        targets = compute_td_targets(rewards, values[:, -1], self.settings.discount)
        advantages = (targets if self.settings.critic_type == "v" else values[:, 1]) - values[:, 0]
        for turn, advantage in zip(episode, advantages.tolist(), strict=True):
            for sample in turn.samples.values():
                sample.advantage = advantage
        return values - targets[:, None]

    def _split_episodes(self, rollout: Rollout) -> Iterator[list[Turn]]:
        """The tree is a chain, or one turn with an episode for each branch."""
        nodes = rollout.tree.nodes
        for first in nodes[0].branches:
            if first.excluded:
                continue
            turns: list[Turn] = []
            for index, node in enumerate(nodes):
                branch = node.branches[0] if index else first
                if node.turn == len(turns):
                    prompts = zip(self.roles, rollout.episodes[index].prompts, strict=True)
                    turns.append(Turn({role: text for role, text in prompts if self.role in (None, role)}))
                turn = turns[-1]
                turn.reward += get_role_reward(branch, self.role, self.settings)
                turn.samples |= {
                    role: node.samples[role][at] for role, at in branch.choice.items() if role in turn.prompts
                }
                if self.role in node.prompts:
                    turn.prompts[self.role] = node.prompts[self.role]
            yield turns

    def _encode_episode(self, episode: list[Turn]) -> tuple[list[int], list[list[slice]]]:
        """The episode's tokens, and the spans that each turn's values read. A prompt adds only new tokens."""
        tokenization = self.policy.tokenization
        tokens: list[int] = []
        spans, previous_prompts = [], dict[str, np.ndarray]()
        for turn in episode:
            for role, prompt in zip(
                turn.prompts, tokenization.encode_prompts(list(turn.prompts.values())), strict=True
            ):
                shared = trie.get_common_prefix_length(
                    previous_prompts.get(role, trie.EMPTY), np.array(prompt[:-1])
                )
                tokens += prompt[shared:]
                previous_prompts[role] = np.array(prompt)
            prompt_end = len(tokens)
            spans.append([slice(prompt_end - 1, prompt_end)])
            if self.settings.critic_type == "q":
                texts = [turn.samples[role].text if role in turn.samples else "" for role in turn.prompts]
                tokens += [token for ids in tokenization.encode_completions(texts) for token in ids]
                spans[-1].append(slice(prompt_end, len(tokens)))
        return tokens, spans
