# A power-law layer in a lobed die.
defaults: [obstacle, _self_]
domain: {x: [-1.4, 1.4], y: [-1.4, 1.4]}
region: sqrt(x**2 + y**2) < 1 + 0.3*cos(5*atan2(y, x))
p: 3
source: -2
lower: -0.3
