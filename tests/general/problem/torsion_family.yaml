# A round bar that yields, for a range of twists.
defaults: [obstacle, _self_]
domain: {x: [-1, 1], y: [-1, 1]}
parameters: {load: [3, 6]}
region: x**2 + y**2 < 1
source: load
upper: 1 - sqrt(x**2 + y**2)
