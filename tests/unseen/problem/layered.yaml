# Oxygen in two tissues, used up before it reaches the sealed far side.
defaults: [obstacle, _self_]
domain: {x: [0, 0.002], y: [0, 0.001]}
coefficient: where(x < 0.0005, 2e-9, 5e-10)
source: -1e-3
lower: 0
boundary: {x_min: 1 + 0.3*cos(pi*y/0.001)}
flux: {x_max: 0, y_min: 0, y_max: 0}
