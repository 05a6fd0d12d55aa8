# hydra/launcher=slurm: one job of an array for each stack of seeds.
defaults: [submitit_slurm, _self_]
cpus_per_task: 1 # a job uses all the cores that it is given
mem_gb: 3
timeout_min: 60
max_num_timeout: 10 # a job that runs out of time is requeued, and resumes
