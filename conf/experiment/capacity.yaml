# @package _global_
# The first paper's figures 4 and 8: error against parameters. Every model gets the same lift.
defaults: [{override /optimizer: adam}, _self_] # so that its keys can be overridden
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      variant: paper_eop,paper_stefan
      model: kan,mlp,resnet
      model.width: 8,16,32,48
      seed: range(3)
