# @package _global_
algorithm:
  name: mareinforce
  _target_: null
advantage_normalization: false
