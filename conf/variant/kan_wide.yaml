# @package _global_
# 480 parameters in paper_discovery.
family: {kan: {width: 16, depth: 1}}
