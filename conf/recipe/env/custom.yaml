# @package _global_
branch_turns: all
trees_per_step: 4
warm_start:
  steps: null  # 0, unless warm_start.dataset is given
