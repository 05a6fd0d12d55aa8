model_checkpoint:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  monitor: null # null keeps the latest epoch; `loss` keeps the best
  save_top_k: 1
  every_n_epochs: 1
