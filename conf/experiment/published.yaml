# @package _global_
# MAGRPO as CoMLRL defines it. The warm start only supplies the initial policy; warm_start.steps=0 drops it.
defaults:
  - override /algorithm: magrpo

turn_order: simultaneous
num_turns: 4
num_generations: 2
branch_turns: all
trees_per_step: 4
credit: team
depth_weighting: uniform
advantage_scale: std
advantage_floor: 1.0e-6
clip_range: null
kl_coef: 0.0
entropy_coef: 0.0
max_grad_norm: null
warmup_share: 0.0
decay_share: 0.0
merge_decisions: false
optimizer: adamw
