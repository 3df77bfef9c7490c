# @package _global_
# Stock CoMLRL: the roles answer at once, and every turn branches.
backend:
  name: comlrl
turn_order: simultaneous
branch_turns: all
trees_per_step: 2
merge_decisions: false
