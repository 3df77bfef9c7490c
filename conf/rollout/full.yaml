# @package _global_
# Branch on every turn: G^T leaves when aligned.
num_generations: 2
branch_turns: all
root_share: 1.0
num_turns: 4
trees_per_step: 4
