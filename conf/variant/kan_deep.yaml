# @package _global_
# 880 parameters in paper_discovery.
family: {kan: {width: 8, depth: 2}}
