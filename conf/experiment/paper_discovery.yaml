# @package _global_
# The second paper's protocol, with its flaws: it joins trajectories and stops on the test data.
# The KAN is its config B and the MLP its 16 x 16. method.window=20 is its BPTT.
defaults:
  - override /problem: duffing
  - override /method: cell
  - override /loss: cell
  - override /optimizer: adam
  - _self_
steps: 8100 # 100 epochs
family:
  kan: {width: 8, depth: 1, grid: 5, order: 3, products: 0, edge: silu, base_scale: 0.1}
  mlp: {width: 16, depth: 2, activation: relu, start: fan_in, output_scale: 1}
  resnet: {width: 12, depth: 1}
  adam: {lr: 1e-2, schedule: cosine, clip: 1}
problem:
  library: {degree: null, extra: [x, v, x**3, x*v, x**2*v]}
method: {joined: true, patience: 50, adapt_every: 5}
trainer: {precision: 32-true}
