# submitit on this machine, without its one-hour limit, after whose fourth expiry it abandons a job.
defaults: [submitit_local, _self_]

timeout_min: 525600
