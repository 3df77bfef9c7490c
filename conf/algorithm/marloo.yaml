# @package _global_
algorithm:
  name: marloo
  _target_: null
advantage_normalization: false
