_target_: hydra_plugins.kanlab_sweeper.StackSweeper
max_batch_size: null
params: null
