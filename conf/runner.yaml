# What every command that runs an environment shares.
defaults:
  - quiet
  - class_defaults/runner
  - judge: rule
  - customer: scripted
  - env: support
