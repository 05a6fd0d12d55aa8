# A flat, round punch under a sagging membrane.
defaults: [obstacle, _self_]
domain: {x: [0, 1], y: [0, 1]}
source: -2
lower: where(sqrt((x - 0.45)**2 + (y - 0.55)**2) < 0.2, 0.1, -1)
