# @package _global_
# The first paper's Algorithm 1 and Table 2, from boundary data alone.
defaults:
  - override /problem: plop
  - override /method: obstacle_paper
  - override /loss: obstacle_paper
  - override /optimizer: adam
  - _self_
family:
  kan: {width: 48, depth: 3, grid: 15, order: 3}
  mlp: {width: 48, depth: 3}
  resnet: {width: 48, depth: 4}
method: {points: 4096}
loss: {obstacle: 25}
trainer: {precision: 32-true}
