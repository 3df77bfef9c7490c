# @package _global_
model:
  name: HuggingFaceTB/SmolLM2-360M-Instruct
token_budget: 768
