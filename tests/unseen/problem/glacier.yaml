# A power-law layer that builds up under a source until it meets a lid.
defaults: [obstacle, _self_]
domain: {x: [-1, 1], y: [-1, 1]}
p: 3
source: 1
upper: 0.38 + 0.2*x
