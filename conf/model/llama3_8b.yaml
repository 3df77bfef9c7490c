# @package _global_
model:
  name: meta-llama/Meta-Llama-3-8B-Instruct
  load_in_4bit: true
lora:
  rank: 32
activation_checkpointing: true
token_budget: 8192
cache_mib: 4096
