# @package _global_
# The second paper's first table: KAN configs A to G, and the MLP.
defaults: [paper_discovery, _self_]
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      problem: duffing,vanderpol
      variant: kan_a,kan_b,kan_c,kan_d,kan_e,kan_f,kan_g,mlp_small
      seed: range(100)
