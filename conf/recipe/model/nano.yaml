# @package _global_
steps: 40
trees_per_step: 32
learning_rate: 2.0e-3
advantage_scale: above_worst
warm_start:
  steps: 20
  episodes: 16
  learning_rate: 5.0e-4
eval:
  episodes: 300
  every: 20
  every_episodes: 128
