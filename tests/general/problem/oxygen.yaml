# Oxygen that a sealed tissue consumes (Crank and Gupta, 1972).
defaults: [obstacle, _self_]
domain: {x: [0, 1], t: [0, 0.19]}
source: -1
lower: 0
initial: (1 - x)**2/2
boundary: {x_max: 0}
flux: {x_min: 0}
