defaults:
  - _self_
  - problem: eop # brings its family's method, loss weights and model sizes
  - model: kan
  - optimizer: lm
  - logger: wandb
  - callbacks: none
  - experiment: null
  - variant: null # one row of a paper's table, on top of its experiment
  - override hydra/sweeper: stacks
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
steps: null # the maximum for each seed; the optimizer's file sets it
tolerance: 1e-3 # the largest RMS error of a PDE's solution, over the solution's standard deviation
front_tolerance: 5e-3 # the largest error of its free boundary, over the domain's longest side
adapt: true # where a network misses those, add local terms to it; false compares models
reference_timeout: 120 # seconds for the classical solver that checks both
threads: null # for each job; by default the cores are shared out
stack: null # seeds that train together; by default, what is fastest and fits in memory
figures: first # first, all or none: the seeds of each configuration that get figures
labels: null # figures' text for a coordinate, state, key or metric, as in {x: 'depth $x$ (m)'}
trainer:
  accelerator: cpu # cpu, gpu or auto
  precision: 64-true # or 32-true; 64 and 32 mean the same
  devices: null # on a CPU, the maximum number of worker processes; on GPUs, a count, indices or auto
  max_steps: null # replaces `steps`
  max_time: null # the training time limit of each seed: seconds, DD:HH:MM:SS or {minutes: 5}
  gradient_clip_val: null # replaces `optimizer.clip`

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S}_${unique:}
  sweep:
    dir: ${hydra.run.dir}
    subdir: .
  output_subdir: null
  job:
    name: kanlab
    chdir: false
  help:
    app_name: kanlab
    header: "kanlab: physics-informed KANs for free-boundary PDEs and unknown terms of ODEs."
    footer: |
      Examples:
        kanlab problem=plop model=kan model.grid=15
        kanlab -m problem=eop model=kan,mlp,resnet adapt=false 'seed=range(100)'
        kanlab --config-dir mine problem=membrane
