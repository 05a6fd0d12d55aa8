early_stopping:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: loss # or loss/<term>
  min_delta: 0
  patience: 3 # epochs of 10 steps for lm, 100 for lbfgs and 250 for adam
  stopping_threshold: null # stop as soon as the monitored value is below this
