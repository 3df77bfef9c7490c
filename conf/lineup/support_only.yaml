# @package _global_
defaults: [joint, _self_]

roles:
  supervisor: {kind: scripted}
  manager: {kind: scripted}
