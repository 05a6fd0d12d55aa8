# Elastic-plastic torsion of a shaft with a keyway, in millimetres.
defaults: [obstacle, _self_]
domain: {x: [-20, 20], y: [-20, 20]}
region: x**2 + y**2 < 400 and not (abs(x) < 4 and y > 15)
source: 0.3
upper: min(20 - sqrt(x**2 + y**2), sqrt(max(abs(x) - 4, 0)**2 + max(15 - y, 0)**2))
