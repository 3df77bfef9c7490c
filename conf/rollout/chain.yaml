# @package _global_
# One sample a role a turn. With no group to compare, it needs algorithm=maac, iac or mareinforce.
num_generations: 1
branch_turns: all
root_share: 1.0
