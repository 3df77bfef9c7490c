# @package _global_
# The tree of conf/train.yaml: branch on one turn, mostly the deciding one, and play each branch to its end.
