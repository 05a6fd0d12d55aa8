# @package _global_
steps: 600
optimizer:
  _target_: lm
  damping: 1e-2 # at the start, relative to the mean curvature
  geodesic: true # correct each step for the residuals' curvature
  patience: 30 # stop after this many steps...
  gain: 0.7 # ...in which the loss has not fallen to this fraction of its best
  floor: 1e-13 # or when the loss is this small
