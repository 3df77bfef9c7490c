# @package _global_
# Each role learns beside frozen copies of its warm-started partners. Evaluation puts the roles together.
defaults: [joint, _self_]

lineup:
  name: frozen_partners
