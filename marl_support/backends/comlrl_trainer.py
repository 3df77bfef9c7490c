"""Build a stock CoMLRL trainer from a run's settings, and run it one step at a time."""

import math
from typing import Any

from comlrl.models.actor_critic import CausalLMWithValueHead
from comlrl.trainers.actor_critic import IACConfig, IACTrainer, MAACConfig, MAACTrainer
from comlrl.trainers.reinforce import MAGRPOConfig, MAGRPOTrainer
from datasets import Dataset

from marl_support.backends.comlrl_wrapper import ComlrlWrapper
from marl_support.backends.common import StockRole, finish_step
from marl_support.policies.lineup import Lineup
from marl_support.rollout.branching import BranchingConfig
from marl_support.rollout.env_runner import EnvRunner
from marl_support.training.backend import StepCallback
from marl_support.training.scenarios import get_scenario_seeds
from marl_support.training.settings import TrainSettings

ADVANTAGE_MODES = frozendict(magrpo="mean", mareinforce="raw", marloo="rloo", maremax="max")


def run_comlrl(
    settings: TrainSettings,
    runner: EnvRunner,
    branching: BranchingConfig,
    lineup: Lineup,
    on_step: StepCallback,
) -> None:
    roles = {role: StockRole(role, lineup.lora[role], lineup.models[role]) for role in runner.env.roles}
    wrapper = ComlrlWrapper(runner, branching, lambda role, prompt: roles[role].render_prompt(prompt))
    trainer = _build_trainer(settings, branching.generations, runner.max_turns, list(roles.values()), wrapper)
    trainer.verbose = False
    count = settings.trees_per_step
    if settings.algorithm.name not in ADVANTAGE_MODES:
        count = math.ceil(settings.rollout_buffer_size / runner.max_turns)
    for step in range(settings.steps):
        # One step is one of CoMLRL's epochs, which ends by flushing its buffers. Its optimisers persist.
        seeds = get_scenario_seeds(runner.env, f"rl {settings.seed}", step * count, count)
        trainer.train_dataset = Dataset.from_list(
            [{"seed": seed, "progress": step / settings.steps} for seed in seeds]
        )
        trainer.train()
        on_step(finish_step(list(roles.values()), wrapper.take_trees(), {}))


def _build_trainer(
    settings: TrainSettings, generations: int, max_turns: int, roles: list[StockRole], wrapper: ComlrlWrapper
) -> Any:
    name = settings.algorithm.name
    functions = {
        "tokenizer": [role.tokenizer for role in roles],
        "formatters": wrapper.make_formatters(),
        "reward_func": wrapper.compute_reward,
        "external_transition": wrapper.apply_transition,
    }
    options = {
        "num_train_epochs": 1,
        "num_agents": len(roles),
        "num_generations": generations,
        "num_turns": max_turns,
        "agent_devices": str(roles[0].model.device),
        "agent_learning_rate": settings.learning_rate,
        "rollout_buffer_size": settings.rollout_buffer_size,
        "advantage_normalization": settings.advantage_normalization,
        "early_termination_threshold": settings.early_termination_threshold,
        "reference_kl_enabled": settings.kl_coef > 0,
        "reference_kl_coef": settings.kl_coef,
        "max_new_tokens": settings.max_new_tokens,
        "temperature": settings.temperature,
        "top_p": settings.top_p or 1.0,
        "top_k": settings.top_k or 0,
        "external_prompt_passthrough": True,  # EnvRunner has applied the formatters already.
        "eval_interval": 0,
    }
    if name in ADVANTAGE_MODES:
        args = MAGRPOConfig(joint_mode=settings.joint_mode, advantage_mode=ADVANTAGE_MODES[name], **options)
        agents = [role.model for role in roles]
        return MAGRPOTrainer(agents=agents, num_agents=len(roles), args=args, **functions)
    options |= {
        "discount": settings.discount,
        "critic_type": settings.critic_type,
        "critic_learning_rate": settings.critic_learning_rate,
        "critic_devices": options["agent_devices"],
    }
    trainer_class, config_class = (MAACTrainer, MAACConfig) if name == "maac" else (IACTrainer, IACConfig)
    return trainer_class(
        agents=[CausalLMWithValueHead(role.model, attach_value_head=False) for role in roles],
        critics=[
            CausalLMWithValueHead(role.load_model()) for role in (roles[:1] if name == "maac" else roles)
        ],
        args=config_class(**options),
        **functions,
    )
