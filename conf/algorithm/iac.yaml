# @package _global_
algorithm:
  name: iac
  _target_: null
discount: 0.9
merge_decisions: false
