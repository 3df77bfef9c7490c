defaults:
  - quiet
  - _self_

run: ???  # the output_dir of a training run
output_dir: ???  # must be empty or not exist
merge_adapters: false  # also write one whole model for each adapter
