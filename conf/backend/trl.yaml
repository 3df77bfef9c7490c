# @package _global_
# TRL's GRPOTrainer, for one role.
backend:
  name: trl
branch_turns: 1
merge_decisions: false
