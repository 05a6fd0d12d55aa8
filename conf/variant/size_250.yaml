# @package _global_
# About 250 weights in each of an obstacle problem's networks.
adapt: false
family: {kan: {width: 3}, mlp: {width: 10}, resnet: {width: 7}}
