# @package _global_
# Config B of paper_discovery.
family: {kan: {base_scale: 0.1}}
