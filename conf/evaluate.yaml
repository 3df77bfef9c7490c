defaults:
  - class_defaults/evaluate
  - runner
  - policy
  - api
