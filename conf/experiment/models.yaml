# @package _global_
# KAN, MLP and ResNet at three sizes, under the default method.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      problem: eop,plop_radial,stefan
      model: kan,mlp,resnet
      variant: size_100,size_250,size_600
      seed: range(10)
