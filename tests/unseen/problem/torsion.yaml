# Elastic-plastic torsion of a bar of 16 x 24 mm: the stress function is capped by the yield stress.
defaults: [obstacle, _self_]
domain: {x: [0, 16], y: [0, 24]}
source: 60
upper: 150*min(x, 16 - x, y, 24 - y)
