# @package _global_
# paper_plop as the paper's released code runs it. TRAINING STARTS FROM THE EXACT SOLUTION.
defaults: [paper_plop, _self_]
family:
  kan: {grid: 14, order: 1, edge: affine} # piecewise linear on 15 nodes
  adam: {weight_decay: 1e-6}
method:
  lift: ${problem.exact}
  let: ${problem.let}
