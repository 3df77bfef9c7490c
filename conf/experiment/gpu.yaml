# @package _global_
defaults:
  - override /model: qwen2_5_3b

device: cuda
steps: 200
trees_per_step: 32
learning_rate: 5.0e-5
warm_start:
  learning_rate: 3.0e-4
eval:
  episodes: 500
  untrained_episodes: 500
  every: 20
  every_episodes: 200
