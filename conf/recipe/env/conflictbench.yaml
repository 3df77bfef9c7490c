# @package _global_
max_new_tokens: 768
