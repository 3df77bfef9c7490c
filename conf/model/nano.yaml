# @package _global_
model:
  name: nano
token_budget: 4096
