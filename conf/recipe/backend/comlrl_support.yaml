# @package _global_
# The tree has G^T leaves. hierarchy_hard needs 4 turns.
num_turns: 3
