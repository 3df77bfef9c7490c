# @package _global_
# The smallest documents, which nano can learn if it writes notes first.
defaults:
  - override /env: conflictbench
  - override /model: nano

env:
  train_mix: [1, 0]
  eval_difficulties: [1]
  instructions: 8
  notes: true
nano:
  examples: 16
  draws: 1
steps: 20
trees_per_step: 16
learning_rate: 3.0e-4
