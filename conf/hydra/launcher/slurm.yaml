# One SLURM job for each run. A job that is pre-empted or times out is requeued, and resumes from its checkpoint.
defaults: [submitit_slurm, _self_]

gpus_per_node: ${count_gpus:${oc.select:device,cpu}}  # 1 with device=cuda
cpus_per_task: 4
mem_gb: 16
timeout_min: 240
max_num_timeout: 20
