# @package _global_
merge_decisions: true
trees_per_step: 16
kl_coef: 0.0
