# @package _global_
# 120 parameters in paper_discovery.
family: {kan: {width: 4, depth: 1}}
