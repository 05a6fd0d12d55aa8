# @package _global_
# Config E of paper_discovery.
method: {adapt_every: 1}
