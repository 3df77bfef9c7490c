# What every command that loads a model shares.
defaults:
  - class_defaults/policy
  - model: smollm2_135m
