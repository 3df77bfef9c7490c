"""What training asks of an algorithm. Importing it loads no torch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

lazy from torch import Tensor

from marl_support.algorithms.probabilities import assign_loss_weights
from marl_support.algorithms.settings import LearningSettings
from marl_support.engine.settings import LoraSettings
from marl_support.records.tree import Tree
from marl_support.rollout.branching import BranchingConfig
from marl_support.rollout.collector import Rollout
from marl_support.rollout.env_runner import EnvRunner
lazy from marl_support.policies.lora import LoraPolicy

type Metrics = Mapping[str, Sequence[float]]
"""Values by metric name. Their mean over all processes is logged."""


class TokenBatch(NamedTuple):
    """Some of the tokens that one role chose. Every tensor has one entry for each token."""

    log_probs: Tensor
    """Under the current weights, with gradient."""
    old_log_probs: Tensor
    """Under the weights that sampled the token."""
    advantages: Tensor
    """The advantage of the token's sample."""
    sample_lengths: Tensor
    """How many tokens the role chose in that sample."""

    @property
    def ratios(self) -> Tensor:
        return (self.log_probs - self.old_log_probs).exp()


class Algorithm(ABC):
    """A subclass implements `compute_advantages`, and overrides whatever else differs."""

    settings: LearningSettings
    """The run's settings. They are set after construction, before any method is called."""
    uses_buffer: bool = False
    """Whether a step collects `rollout_buffer_size` turns, in place of `trees_per_step` trees."""
    skip_tied_samples: bool = False
    """Leave samples with an advantage of 0 out of the loss, even where they would have a gradient."""

    def __init__(self, skip_tied_samples: bool | None = None) -> None:
        if skip_tied_samples is not None:
            self.skip_tied_samples = skip_tied_samples

    def get_default_generations(self) -> int:
        if self.settings.joint_mode == "cross":
            return 4 if self.settings.merge_decisions else 2
        return 12 if self.settings.merge_decisions else 4

    def get_branching(self) -> BranchingConfig:
        settings = self.settings
        return BranchingConfig(
            generations=settings.num_generations or self.get_default_generations(),
            cross=settings.joint_mode == "cross",
            branch_turns=settings.branch_turns,
            root_share=settings.root_share,
            stop_above=settings.early_termination_threshold,
            greedy=False,
            merge_decisions=settings.merge_decisions,
        )

    def validate_settings(self, runner: EnvRunner) -> None:  # noqa: B027
        """Raise `UserError` for a setting that this algorithm cannot use. No model is loaded yet."""

    def create_state(  # noqa: B027
        self, roles: Sequence[str], policies: Mapping[str, LoraPolicy], lora: LoraSettings
    ) -> None:
        """Build any models of the algorithm's own. `policies` has the trained ones among `roles`."""

    @abstractmethod
    def compute_advantages(self, rollouts: Sequence[Rollout]) -> Metrics | None:
        """Set `Sample.advantage` in this process's trees. A sample left at None carries no loss."""

    def assign_loss_weights(self, tree: Tree) -> None:
        """Set each `Sample.weight` to the sample's weight in the loss."""
        assign_loss_weights(tree, by_reach=self.settings.depth_weighting == "reach")

    def compute_token_loss(self, tokens: TokenBatch) -> Tensor:
        """Each token's loss. The caller adds the KL and entropy terms, and applies `Sample.weight`."""
        ratios, clip_range = tokens.ratios, self.settings.clip_range
        objective = ratios * tokens.advantages
        if clip_range:
            objective = objective.minimum(ratios.clamp(1 - clip_range, 1 + clip_range) * tokens.advantages)
        return -objective

    def update_state(self, learning_rate_factor: float) -> None:  # noqa: B027
        """Update the algorithm's own models. It is called once in each step, after the roles' update."""

    def get_state(self) -> dict[str, Any]:
        """What a checkpoint must hold: tensors or JSON values, under the same names at every step."""
        return {}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Restore the result of `get_state`. By default each entry becomes the attribute of its name."""
        vars(self).update(state)
