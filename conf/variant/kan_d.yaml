# @package _global_
# Config D of paper_discovery.
loss: {entropy: 0.1}
