# @package _global_
# experiment=paper_plop, for the studies that sweep over it.
defaults:
  - /experiment/paper_plop
