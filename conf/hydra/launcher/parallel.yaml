# Jobs side by side on this machine. joblib gives each an equal share of the cores.
defaults: [joblib, _self_]

n_jobs: 2
