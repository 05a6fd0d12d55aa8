# @package _global_
# About 100 weights in each of an obstacle problem's networks.
adapt: false
family: {kan: {width: 2}, mlp: {width: 6}, resnet: {width: 4}}
