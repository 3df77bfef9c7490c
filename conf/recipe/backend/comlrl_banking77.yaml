# @package _global_
defaults: [comlrl_support]
