"""The adapters that a run trains, and their updates."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence

import torch

from marl_support import distributed
from marl_support.algorithms import losses
from marl_support.algorithms.base import Algorithm
from marl_support.algorithms.learner import Learner
from marl_support.engine.sampler import TrieSampler
from marl_support.engine.speculation import Speculator
from marl_support.engine.whitening import measure_whitening
from marl_support.policies.lineup import Lineup
from marl_support.rollout.collector import Rollout
from marl_support.training import sft

NEGLIGIBLE_GRADIENT_NORM = 1e-6
"""With no advantage, a smaller gradient is the KL term's rounding error, which optimisers scale up."""


class Actors:
    def __init__(
        self, lineup: Lineup, roles: Sequence[str], with_references: bool, max_grad_norm: float | None
    ) -> None:
        self.policies = {role: lineup.lora[role] for role in roles}
        self.adapters = {role: lineup.adapters[role] for role in roles}
        self.max_grad_norm = max_grad_norm
        self.learners = {
            adapter: Learner(adapter, backbone)
            for adapter, backbone in {self.adapters[r]: self.policies[r].backbone for r in roles}.items()
        }
        """By adapter name."""
        for learner in self.learners.values() if with_references else ():
            learner.add_reference()
        self.before_update: Callable[[], None] = lambda: None
        """Called before an optimiser changes any weight."""

    def enable_speculation(self, examples: Sequence[sft.SFTExample]) -> None:
        """The samplers will guess that a completion continues as those of `examples` do."""
        texts = [text for example in examples for text in example.completions]
        for policy in set(self.policies.values()):
            if isinstance(policy.sampler, TrieSampler):
                policy.sampler.speculator = Speculator(policy.tokenization.encode_completions(texts))

    def switch_to_muon(self, examples: Sequence[sft.SFTExample]) -> None:
        """Use Muon, with each base model's inputs whitened as they are on `examples`."""
        for backbone, policy in {policy.backbone: policy for policy in self.policies.values()}.items():
            prompts = policy.tokenization.encode_prompts([example.prompt for example in examples])
            sequences = [
                [*prompt, *itertools.chain(*policy.tokenization.encode_completions(example.completions[:1]))]
                for example, prompt in zip(examples, prompts, strict=True)
            ]
            whitening = measure_whitening(backbone, [one[: backbone.context_length] for one in sequences])
            for learner in self.learners.values():
                if learner.backbone is backbone:
                    learner.switch_to_muon(whitening)

    def get_references(self) -> dict[str, str]:
        """Each role's frozen copy of the adapter that RL started from, if the run has them."""
        return {
            role: name
            for role, adapter in self.adapters.items()
            if (name := self.learners[adapter].reference)
        }

    def update_by_imitation(
        self, examples: Mapping[str, Sequence[sft.SFTExample]], learning_rate: float
    ) -> dict[str, float]:
        """One optimiser step on each role's `examples`. Return each role's mean loss."""
        role_losses = {
            role: sft.accumulate_gradients(
                self.policies[role], self.adapters[role], distributed.get_local_shard(own), len(own)
            )
            for role, own in examples.items()
            if own
        }
        self._apply_gradients(dict.fromkeys(role_losses, learning_rate))
        return distributed.all_reduce_metrics(role_losses)

    def update_by_rl(
        self,
        algorithm: Algorithm,
        rollouts: Sequence[Rollout],
        tree_count: int,
        learning_rates: Mapping[str, float],
        epochs: int,
    ) -> dict[str, float]:
        """Update the roles in `learning_rates`, and return the metrics of the first epoch."""
        samples = {role: losses.list_training_samples(rollouts, role) for role in learning_rates}
        selected = {role: losses.select_loss_samples(algorithm, own) for role, own in samples.items()}
        counts = distributed.all_reduce_metrics({role: len(own) for role, own in selected.items()})
        # With no sample in the loss there is no optimiser step, which would move on momentum alone.
        active_rates = {role: rate for role, rate in learning_rates.items() if counts[role]}
        advantage_counts = distributed.all_reduce_metrics(
            {role: sum(bool(sample.advantage) for sample, _ in own) for role, own in selected.items()}
        )
        tied_adapters = self.learners.keys() - {
            self.adapters[r] for r, count in advantage_counts.items() if count
        }
        references, metrics = self.get_references(), dict[str, float]()
        for epoch in range(epochs):
            totals = {
                role: losses.accumulate_gradients(
                    algorithm,
                    self.policies[role],
                    role,
                    references.get(role),
                    selected[role],
                    tree_count,
                    epoch == 0,
                )
                for role in learning_rates
            }
            norms = self._apply_gradients(active_rates, tied_adapters)
            for role in learning_rates if epoch == 0 else ():
                values = _summarize_update(samples[role], totals[role], bool(algorithm.settings.kl_coef))
                values |= {"grad_norm": norms.get(role, 0.0), "learning_rate": learning_rates[role]}
                metrics |= {f"{role}/{name}": value for name, value in values.items()}
        return metrics

    def _apply_gradients(
        self, learning_rates: Mapping[str, float], tied_adapters: Collection[str] = ()
    ) -> dict[str, float]:
        """Step the adapters of these roles, and return each role's gradient norm."""
        rates = {self.adapters[role]: rate for role, rate in learning_rates.items()}
        # Clipping raises on a non-finite gradient, so it comes first for all adapters.
        norms = {adapter: self.learners[adapter].clip_gradients(self.max_grad_norm) for adapter in rates}
        self.before_update()
        for adapter, rate in rates.items():
            if adapter in tied_adapters and norms[adapter] < NEGLIGIBLE_GRADIENT_NORM:
                self.learners[adapter].optimizer.zero_grad()
            else:
                self.learners[adapter].step_optimizer(rate)
        return {role: norms[self.adapters[role]] for role in learning_rates}

    def copy_references_to_adapters(self) -> None:
        for learner in self.learners.values():
            if learner.reference:
                learner.backbone.copy_weights(learner.adapter, learner.reference)

    @torch.no_grad()
    def zero_adapters(self) -> None:
        """Make every trained role equal to its base model."""
        for learner in self.learners.values():
            for weight in learner.parameters:
                weight.zero_()

    def get_state(self) -> dict[str, torch.Tensor]:
        return {name: tensor for one in self.learners.values() for name, tensor in one.get_state().items()}

    def load_state(self, state: Mapping[str, torch.Tensor]) -> None:
        for learner in self.learners.values():
            learner.load_state(state)


def _summarize_update(
    samples: Sequence[losses.TrainingSample], totals: losses.LossTotals, measured_kl: bool
) -> dict[str, float]:
    """One role's metrics over all processes. A mean over nothing is left out."""
    entropies = [entropy for _, completion in samples for entropy in completion.entropies]
    sums = distributed.all_reduce_metrics(
        {
            **totals._asdict(),
            "entropy": sum(entropies),
            "choice_count": len(entropies),
            "samples": len(samples),
            "truncated": sum(sample.truncated for sample, _ in samples),
        }
    )
    ratios = {
        "kl": (sums["kl"], sums["token_count"] if measured_kl else 0),
        "entropy": (sums["entropy"], sums["choice_count"]),
        "truncated_share": (sums["truncated"], sums["samples"]),
    }
    means = {name: total / count for name, (total, count) in ratios.items() if count}
    return {"loss": sums["loss"], "samples": sums["samples"], **means}
