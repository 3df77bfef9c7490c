# @package _global_
defaults:
  - override /env: conflictbench
  - override /model: qwen2_5_3b

device: cuda
steps: 500
trees_per_step: 4
num_generations: 6
learning_rate: 3.0e-6
warmup_share: 0.05
kl_coef: 0.04
temperature: 1.0
max_new_tokens: 768
warm_start:
  steps: 0
eval:
  every: 50
