# @package _global_
# 105 parameters in paper_discovery.
defaults:
  - override /model: mlp
family: {mlp: {width: 8}}
