# @package _global_
steps: 3000
optimizer:
  _target_: lbfgs
  history: 30 # pairs of steps and gradient changes that approximate the curvature
