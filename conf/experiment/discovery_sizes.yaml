# @package _global_
# The second paper's second table: eight sizes, by teacher forcing and by BPTT.
defaults: [paper_discovery, _self_]
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      problem: duffing,vanderpol
      variant: kan_very_small,kan_small,kan_wide,kan_deep,mlp_tiny,mlp_small,mlp_medium,mlp_large
      method.window: 2,20
      seed: range(100)
