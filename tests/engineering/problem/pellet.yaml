# The dead core of a cylindrical catalyst pellet.
defaults: [obstacle, _self_]
domain: {x: [-1, 1], y: [-1, 1], z: [0, 1.5]}
region: x**2 + y**2 < 1
source: -12
lower: 0
boundary: {region: 1, z_max: 1}
flux: {z_min: 0}
