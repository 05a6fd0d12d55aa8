# @package _global_
# 4417 parameters in paper_discovery.
defaults:
  - override /model: mlp
family: {mlp: {width: 64}}
