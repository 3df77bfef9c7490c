# @package _global_
algorithm:
  name: maremax
  _target_: null
advantage_normalization: false
