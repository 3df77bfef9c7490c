# @package _global_
env:
  _target_: marl_support.envs.custom.CustomEnv
  dataset: ???  # training rows: JSON Lines, JSON, CSV, Excel, Parquet or a saved directory
  eval_dataset: null  # test rows; a list of files gives each its own metrics
  validation_dataset: null  # rows for eval.every and for selecting a checkpoint
  validation_share: 0.0  # or hold out this fraction of the training rows for validation
  formatters: null  # one function per role; null uses the prompt column
  roles: null
  reward: ???  # a function, or a list of them
  reward_weights: null
  success: null  # a function that takes a reward's arguments and returns True or False
  stop_strings: []
  chat: false  # put text prompts through the chat template; chat messages always are
  num_turns: ${num_turns}
  turn_order: ${turn_order}

turn_order: simultaneous
num_turns: 1
external:
  mode: plain
