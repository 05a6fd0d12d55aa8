# @package _global_
# experiment=paper_stefan, for the studies that sweep over it.
defaults:
  - /experiment/paper_stefan
