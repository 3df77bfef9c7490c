# @package _global_
defaults: [trl_support]
