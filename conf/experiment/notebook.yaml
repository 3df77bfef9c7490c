# @package _global_
# The notebooks' run: real training, in seconds. The model is too small to play well.
defaults:
  - override /model: nano

nano:
  width: 64
  layers: 2
  vocabulary: 1000
  steps: 600
  examples: 4
  learning_rate: 3.0e-3
lora:
  rank: 8
warm_start:
  steps: 4
  episodes: 8
steps: 12
trees_per_step: 8
eval:
  episodes: 48
  untrained_episodes: 16
  every: 4
  every_episodes: 16
wandb:
  mode: disabled
