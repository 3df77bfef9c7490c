# Later entries win, and the command line wins over all. docs/configuration.md explains each setting.
defaults:
  - class_defaults/train
  - runner
  - policy
  - _self_
  - optional recipe/model: ${model}
  - optional recipe/env: ${env}
  - optional recipe/model_env: ${model}_${env}
  - rollout: default
  - algorithm: magrpo
  - lineup: joint
  - backend: native
  - optional recipe/backend: ${backend}_${env}
  - experiment: null

trust_code: false
output_dir: runs/${now:%Y-%m-%d_%H-%M-%S}

hydra:
  run:
    dir: ${output_dir}
  sweep:
    dir: ${output_dir}
