# @package _global_
defaults:
  - override /model: nano

steps: 1000
rl_tokens: 600000
