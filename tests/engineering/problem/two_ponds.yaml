# Two separate membranes that sag onto a tilted floor.
defaults: [obstacle, _self_]
domain: {x: [0, 5], y: [0, 2]}
region: (x - 1)**2 + (y - 1)**2 < 0.81 or (x - 3.5)**2/2 + (y - 1)**2 < 0.64
source: -3
lower: -0.3 + 0.02*x
