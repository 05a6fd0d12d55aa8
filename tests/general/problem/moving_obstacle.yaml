# A viscous string that a passing roller lifts.
defaults: [obstacle, _self_]
domain: {x: [0, 1], t: [0, 1]}
coefficient: 0.5
source: -0.2
lower: 0.2 - 4*(x - 0.3 - 0.4*t)**2
initial: "max(0.2 - 4*(x - 0.3)**2, 0)"
boundary: 0
