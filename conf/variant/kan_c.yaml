# @package _global_
# Config C of paper_discovery.
loss: {entropy: 0.01}
