defaults:
  - class_defaults/crossplay
  - runner
  - policy
  - api
