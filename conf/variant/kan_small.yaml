# @package _global_
# 240 parameters in paper_discovery.
family: {kan: {width: 8, depth: 1}}
