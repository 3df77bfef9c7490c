defaults:
  - quiet
  - _self_

wandb:
  project: marl-support
  entity: null  # null is your default entity
name: marl-support  # of the saved view
roles: [support, supervisor, manager]
dry_run: false  # list the panels, and publish nothing
