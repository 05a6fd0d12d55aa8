# Elastic-plastic torsion of a round bar.
defaults: [obstacle, _self_]
domain: {x: [-1, 1], y: [-1, 1]}
region: r < 1
let: {r: sqrt(x**2 + y**2)}
source: 4
upper: 1 - r
exact: where(r <= 0.5, 0.75 - r**2, 1 - r)
