# @package _global_
# The first paper's figure 9: grid against width, under its own settings.
defaults: [{override /optimizer: adam}, _self_] # so that its keys can be overridden
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      variant: paper_eop,paper_plop,paper_stefan
      model.grid: 5,10,15,20
      model.width: 8,16,32,48
      seed: range(5)
