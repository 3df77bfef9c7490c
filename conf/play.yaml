defaults:
  - runner
  - api
  - policy
  - _self_

run: null  # a training run, whose base model plays beside its trained team
teams: [novice, expert]  # without run: up to three of expert, novice, untrained, api and runs' directories
port: null  # null takes the first free port from 7860; the page is served on 127.0.0.1 only
trust_code: false  # import the Python code that a run's stored settings name
