# A shear-thinning string between a tent-shaped floor and a ceiling.
defaults: [obstacle, _self_]
domain: {x: [0, 10]}
p: 1.6
source: 0.4*sin(x)
lower: 1.5 - abs(x - 4.5)
upper: 1.6 + 0.05*(x - 7)**2
boundary: {x_min: 0, x_max: 1}
