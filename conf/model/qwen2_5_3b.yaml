# @package _global_
model:
  name: Qwen/Qwen2.5-3B-Instruct
  load_in_4bit: true
lora:
  rank: 32
activation_checkpointing: true
token_budget: 8192
cache_mib: 4096
