# @package _global_
# Config F of paper_discovery.
family: {kan: {grid: 3}}
