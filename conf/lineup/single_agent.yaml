# @package _global_
# One adapter sees what all roles see, and takes all their actions.
defaults: [joint, _self_]

lineup:
  name: single_agent
shared_view: true
