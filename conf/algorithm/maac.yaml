# @package _global_
algorithm:
  name: maac
  _target_: null
discount: 0.9
merge_decisions: false
