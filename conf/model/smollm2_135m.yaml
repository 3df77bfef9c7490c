# @package _global_
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
