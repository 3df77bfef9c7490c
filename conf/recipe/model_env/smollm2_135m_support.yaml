# @package _global_
# The default run. The layers below the adapters need no backward pass, and small batches learn most per token.
optimizer: muon
lora:
  rank: 48
  layers: 12
warm_start:
  steps: 120
  episodes: 4
  draws: 16
  learning_rate: 2.0e-3
merge_decisions: true
steps: 40
trees_per_step: 5
learning_rate: 5.0e-4
advantage_scale: above_worst
kl_coef: 0.0
eval:
  every: 20
