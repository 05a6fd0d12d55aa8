# @package _global_
# Config G of paper_discovery.
family: {kan: {grid: 10}}
