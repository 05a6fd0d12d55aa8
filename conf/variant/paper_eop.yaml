# @package _global_
# experiment=paper_eop, for the studies that sweep over it.
defaults:
  - /experiment/paper_eop
