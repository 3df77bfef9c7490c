"""One update of a workload on stock CoMLRL or TRL. It prints the seconds per tree."""

import json
import random
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import workload
from cases import Case
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM
lazy from comlrl.models.actor_critic import CausalLMWithValueHead
lazy from comlrl.trainers import actor_critic, reinforce
lazy from trl import GRPOConfig, GRPOTrainer

GPU = torch.cuda.is_available()


def load_lora_model(case: Case) -> Any:
    base = AutoModelForCausalLM.from_pretrained(
        workload.MODEL, dtype=case.dtype, use_kernels=False, device_map="cuda" if GPU else None
    )
    base.generation_config.min_new_tokens = case.new_tokens
    layers = list(range(base.config.num_hidden_layers))[-case.lora_layers :] if case.lora_layers else None
    targets = {
        name.rpartition(".")[2]
        for name, m in base.base_model.named_modules()
        if isinstance(m, torch.nn.Linear)
    }
    lora = LoraConfig(
        r=case.rank,
        lora_alpha=case.rank,
        target_modules=sorted(targets),
        layers_to_transform=layers,
        task_type="CAUSAL_LM",
    )
    return get_peft_model(base, lora)


def build_comlrl(case: Case) -> Callable[[], Any]:
    settings = {
        "num_train_epochs": 1,
        "num_agents": case.roles,
        "num_generations": case.generations,
        "num_turns": case.turns,
        "max_new_tokens": case.new_tokens,
        "temperature": 1.0,
        "top_p": 1.0,
        "top_k": 0,
        "early_termination_threshold": None,
        "external_prompt_passthrough": True,
        "eval_interval": 0,
    }
    task = {
        "tokenizer": workload.load_tokenizer(),
        "train_dataset": Dataset.from_list(case.make_rows()),
        "formatters": workload.format_prompt,
        "reward_func": workload.compute_reward,
        "external_transition": workload.make_next_prompts,
    }
    agents = [load_lora_model(case) for _ in range(case.roles)]
    if case.algorithm == "magrpo":
        config = reinforce.MAGRPOConfig(**settings, joint_mode=case.joint_mode, rollout_buffer_size=64)
        trainer = reinforce.MAGRPOTrainer(agents=agents, num_agents=case.roles, args=config, **task)
        return lambda: trainer.train(min_new_tokens=case.new_tokens)
    name = case.algorithm.upper()
    # A batch of the whole buffer holds every sample's graph at once, which does not fit in 24 GB.
    buffer = {"rollout_buffer_size": case.trees * case.turns, "train_batch_size": 2}
    return getattr(actor_critic, f"{name}Trainer")(
        agents=[CausalLMWithValueHead(agent, attach_value_head=False) for agent in agents],
        critics=[
            CausalLMWithValueHead(load_lora_model(case)) for _ in range(1 if name == "MAAC" else case.roles)
        ],
        args=getattr(actor_critic, f"{name}Config")(**settings, **buffer),
        **task,
    ).train


def build_trl(case: Case, output_directory: str) -> Callable[[], Any]:
    config = GRPOConfig(
        output_directory,
        max_steps=1,
        num_generations=case.generations,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=case.generations // 2,
        max_completion_length=case.new_tokens,
        generation_kwargs={"min_new_tokens": case.new_tokens},
        beta=0.0,
        use_cpu=not GPU,
        bf16=case.dtype == "bfloat16",
        gradient_checkpointing=False,
        save_strategy="no",
        report_to=[],
    )
    return GRPOTrainer(
        load_lora_model(case),
        lambda completions, **_: [random.random() for _ in completions],
        config,
        Dataset.from_list([{"prompt": workload.format_prompt(row)} for row in case.make_rows()]),
        processing_class=workload.load_tokenizer(),
    ).train


if __name__ == "__main__":
    selected = Case(**json.loads(sys.argv[1]))
    workload.make_text(1)
    with tempfile.TemporaryDirectory() as directory:
        train = build_comlrl(selected) if selected.peer == "comlrl" else build_trl(selected, directory)
        for _ in range(selected.warmup_steps):
            train()
        start = time.perf_counter()
        train()
        print(f"\n{(time.perf_counter() - start) / selected.trees}")
