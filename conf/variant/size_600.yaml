# @package _global_
# The default sizes: about 600 weights in each of an obstacle problem's networks.
adapt: false
