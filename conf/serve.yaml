# Any host but loopback needs a key in the environment variable MARL_SUPPORT_API_KEY.
# team=RUN serves a run's or an export's roles behind /v1/chat/completions, in place of an environment.
defaults:
  - runner
  - class_defaults/server
  - _self_
