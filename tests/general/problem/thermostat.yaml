# A rod between a lower and an upper set point, with a wall that is suddenly warm.
defaults: [obstacle, _self_]
domain: {x: [0, 0.5], t: [0, 600]}
coefficient: 1e-4
source: 0.2*sin(4*pi*x)
lower: 285
upper: 300
initial: 290
boundary: {x_min: 295}
flux: {x_max: -10*(u - 288)}
