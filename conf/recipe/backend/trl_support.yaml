# @package _global_
roles:
  supervisor: {kind: scripted}
  manager: {kind: scripted}
