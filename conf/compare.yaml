defaults:
  - class_defaults/compare
  - quiet
