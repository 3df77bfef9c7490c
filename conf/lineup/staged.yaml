# @package _global_
# Support learns first and the supervisor after it, under the rule-based manager.
defaults: [joint, _self_]

roles:
  support: {trains: [0.0, 0.5]}
  supervisor: {trains: [0.5, 1.0]}
  manager: {kind: scripted}
