"""Run TRL's GRPOTrainer on a run's one trained role."""

import tempfile
from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean
from typing import Any

from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from marl_support.backends.common import StockRole, finish_step
from marl_support.backends.trl_wrapper import Decision, complete_episodes, sample_decisions
from marl_support.errors import UserError
from marl_support.policies.base import Team
from marl_support.policies.lineup import Lineup
from marl_support.records.tree import Tree
from marl_support.rollout.env_runner import EnvRunner
from marl_support.training.backend import StepCallback
from marl_support.training.scenarios import get_scenario_seeds
from marl_support.training.settings import TrainSettings

METRIC_NAMES = frozendict(
    loss="loss", kl="kl", entropy="entropy", grad_norm="grad_norm", frac_reward_zero_std="tied_share"
)
"""This package's name for each of TRL's metrics."""
MAX_EPISODES_WITHOUT_ACTION = 256


class TrlCallback(TrainerCallback):
    """Supplies TRL's prompts and rewards, and reports each of its updates to the run."""

    def __init__(
        self,
        settings: TrainSettings,
        runner: EnvRunner,
        team: Team,
        stock_role: StockRole,
        generations: int,
        on_step: StepCallback,
    ) -> None:
        self.settings, self.runner, self.team, self.stock_role = settings, runner, team, stock_role
        self.generations, self._on_step = generations, on_step
        self._get_batch = lru_cache(maxsize=4)(self._sample_batch)  # The data loader reads ahead.
        self._draw_count = 0
        self._trees: list[Tree] = []

    def get_prompt(self, row: int) -> str:
        return self.stock_role.render_prompt(self._get_decision(row).prompt)

    def compute_rewards(self, completions: Sequence[str], row: Sequence[int], **_: Any) -> list[float]:
        size = self.generations
        groups = [
            (self._get_decision(row[at]), completions[at : at + size]) for at in range(0, len(row), size)
        ]
        rng_key = f"{self.settings.seed} {row[0]}"
        self._trees = complete_episodes(self.runner, self.team, self.stock_role.role, groups, rng_key)
        return [reward for tree in self._trees for reward in list_group_rewards(tree, size)]

    def on_log(self, *_: Any, logs: dict[str, float], **__: Any) -> None:
        if "loss" in logs:
            role = self.stock_role.role
            metrics = {f"{role}/{name}": logs[key] for key, name in METRIC_NAMES.items() if key in logs}
            self._on_step(finish_step([self.stock_role], self._trees, metrics))

    def _get_decision(self, row: int) -> Decision:
        step, index = divmod(row, self.settings.trees_per_step)
        return self._get_batch(step)[index]

    def _sample_batch(self, step: int) -> list[Decision]:
        settings, role, size = self.settings, self.stock_role.role, self.settings.trees_per_step
        decisions, episodes_without_action = list[Decision](), 0
        while len(decisions) < size:
            seeds = get_scenario_seeds(self.runner.env, f"rl {settings.seed}", self._draw_count * size, size)
            rng_key = f"{settings.seed} {self._draw_count}"
            self._draw_count += 1
            found = sample_decisions(self.runner, self.team, role, seeds, rng_key, step / settings.steps)
            decisions += found
            episodes_without_action = 0 if found else episodes_without_action + size
            if episodes_without_action >= MAX_EPISODES_WITHOUT_ACTION:
                raise UserError(
                    f"{role} did not act in {episodes_without_action} episodes. Train another role."
                )
        return decisions[:size]


def list_group_rewards(tree: Tree, size: int) -> list[float]:
    """A completion that could not be scored gets the mean of the others, and so no advantage."""
    if tree.failed:
        return [0.0] * size
    root = tree.nodes[0]
    mean = fmean(branch.value for branch in root.scored_branches)
    return [mean if branch.excluded else branch.value for branch in root.branches]


class _PromptDataset(Dataset):
    """Prompts made on demand, by the policy as it is then. `with_transform` would hash the model."""

    def __init__(self, callback: TrlCallback, row_count: int) -> None:
        super().__init__(Dataset.from_dict({"row": range(row_count)}).data)
        self._callback = callback

    def __getitems__(self, rows: list[int]) -> list[dict[str, Any]]:
        return [{"row": row, "prompt": self._callback.get_prompt(row)} for row in rows]


def run_trl(
    settings: TrainSettings, runner: EnvRunner, generations: int, lineup: Lineup, on_step: StepCallback
) -> None:
    if not settings.steps:
        return
    (role,) = (name for name in lineup.lora if settings.get_role(name).kind == "trained")
    stock_role = StockRole(role, lineup.lora[role], lineup.models[role])
    callback = TrlCallback(settings, runner, lineup.team, stock_role, generations, on_step)
    with tempfile.TemporaryDirectory() as scratch:
        trainer = GRPOTrainer(
            model=stock_role.model,
            processing_class=stock_role.tokenizer,
            reward_funcs=callback.compute_rewards,
            train_dataset=_PromptDataset(callback, settings.steps * settings.trees_per_step),
            args=_build_config(settings, generations, stock_role, scratch),
            callbacks=[callback],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()


def _build_config(
    settings: TrainSettings, generations: int, stock_role: StockRole, scratch: str
) -> GRPOConfig:
    return GRPOConfig(
        output_dir=scratch,
        seed=settings.seed,
        use_cpu=stock_role.model.device.type == "cpu",
        bf16=False,  # The base model has its dtype already.
        activation_checkpointing=settings.activation_checkpointing,
        shuffle_dataset=False,
        max_steps=settings.steps * settings.update_epochs,
        num_iterations=settings.update_epochs,
        logging_steps=settings.update_epochs,
        num_generations=generations,
        per_device_train_batch_size=generations,
        gradient_accumulation_steps=settings.trees_per_step,
        learning_rate=settings.learning_rate,
        lr_scheduler_type="constant",
        max_grad_norm=settings.max_grad_norm or 0.0,
        beta=settings.kl_coef,
        epsilon=settings.clip_range or float("inf"),
        scale_rewards="group" if settings.advantage_normalization else "none",
        max_completion_length=settings.max_new_tokens,
        temperature=settings.temperature,
        top_p=settings.top_p or 1.0,
        top_k=settings.top_k or 0,
        generation_kwargs=stock_role.generation_options,
        report_to=[],
        save_strategy="no",
        disable_tqdm=True,
    )
