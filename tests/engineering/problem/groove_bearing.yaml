# A cavitating journal bearing with a pressurised oil hole.
defaults: [obstacle, _self_]
domain: {a: [0, 2*pi], z: [-1, 1]}
periodic: [a]
region: (a - 1)**2 + z**2 > 0.04
let: {h: 1 + 0.7*cos(a)}
coefficient: h**3
source: 6*0.7*sin(a)
lower: 0
boundary: {z_min: 0, z_max: 0, region: 2}
