# @package _global_
# 1185 parameters in paper_discovery.
defaults:
  - override /model: mlp
family: {mlp: {width: 32}}
