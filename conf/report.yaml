defaults:
  - quiet
  - _self_

run: null  # a run's directory, or any directory above several runs
csv: false  # also write the tables, to tables/ in that directory
