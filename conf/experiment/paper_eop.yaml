# @package _global_
# The first paper's Algorithm 1 and Table 2, from boundary data alone.
defaults:
  - override /problem: eop
  - override /method: obstacle_paper
  - override /loss: obstacle_paper
  - override /optimizer: adam
  - _self_
family:
  kan: {width: 48, depth: 3, grid: 12, order: 3}
  mlp: {width: 48, depth: 3}
  resnet: {width: 48, depth: 4}
  adam: {factor: 0.2}
trainer: {precision: 32-true}
