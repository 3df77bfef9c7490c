# @package _global_
# The default run, with a longer warm start and more trees.
defaults:
  - override /model: smollm2_135m

warm_start:
  steps: 480
steps: 130
trees_per_step: 8
checkpoint_every: 10
eval:
  episodes: 300
  every: 26
  every_episodes: 64
