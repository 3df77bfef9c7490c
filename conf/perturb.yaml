defaults:
  - class_defaults/perturb
  - runner
  - policy
  - api
