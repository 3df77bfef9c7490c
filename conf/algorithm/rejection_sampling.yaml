# @package _global_
algorithm:
  name: rejection_sampling
  _target_: null
