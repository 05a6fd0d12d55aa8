# @package _global_
# Config A of paper_discovery.
family: {kan: {base_scale: 1}}
method: {adapt_every: 20, patience: 20}
