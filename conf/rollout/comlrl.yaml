# @package _global_
# The tree that CoMLRL grows by default.
turn_order: simultaneous
num_generations: 4
branch_turns: all
root_share: 1.0
num_turns: 2
merge_decisions: false
trees_per_step: 4
