# It takes the judge's endpoint settings, with these defaults.
defaults:
  - /judge/local@_here_
  - _self_
temperature: 0.8
retries: 1
