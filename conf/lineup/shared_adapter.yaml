# @package _global_
# One adapter serves every trained role.
defaults: [joint, _self_]

lineup:
  name: shared_adapter
