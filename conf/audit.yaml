defaults:
  - runner
  - _self_

episodes: 300  # for each column
split: test
by: task  # the label that makes the columns; for env=support also family, drift or language
strategies: null  # names to play; null plays all
ceiling: 0.35  # a cheat above this, in score or success, is named
output: null  # a JSON file for the table
