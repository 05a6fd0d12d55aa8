# @package _global_
# The first paper's Algorithm 2 and Table 3.
defaults:
  - override /problem: stefan
  - override /method: stefan_paper
  - override /loss: stefan_paper
  - override /optimizer: adam
  - _self_
family:
  kan: {width: 48, depth: 3, grid: 15, order: 3}
  mlp: {width: 48, depth: 3}
  resnet: {width: 48, depth: 4}
trainer: {precision: 32-true}
