# @package _global_
# 337 parameters in paper_discovery.
defaults:
  - override /model: mlp
family: {mlp: {width: 16}}
