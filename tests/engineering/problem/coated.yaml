# An off-centre heater in a coated, cooled disc.
defaults: [obstacle, _self_]
domain: {x: [-1, 1], y: [-1, 1]}
let: {r: sqrt(x**2 + y**2)}
region: r < 1
coefficient: where(r < 0.9, 50, 0.5)
source: where((x - 0.2)**2 + y**2 < 0.09, 4000, 0)
flux: {region: -20*(u - 25)}
