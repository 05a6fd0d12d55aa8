# @package _global_
# paper_eop as the paper's released code runs it. TRAINING STARTS FROM THE EXACT SOLUTION.
defaults: [paper_eop, _self_]
family:
  kan: {grid: 11, order: 1, edge: affine} # piecewise linear on 12 nodes
  adam: {weight_decay: 1e-6}
method:
  lift: ${problem.exact}
  let: ${problem.let}
