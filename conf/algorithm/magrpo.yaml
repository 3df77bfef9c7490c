# @package _global_
algorithm:
  name: magrpo
  _target_: null
