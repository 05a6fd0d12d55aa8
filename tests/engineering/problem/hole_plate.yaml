# Conduction along a plate with two insulated holes.
defaults: [obstacle, _self_]
domain: {x: [0, 0.3], y: [0, 0.1]}
region: (x - 0.1)**2 + (y - 0.05)**2 > 0.02**2 and (x - 0.2)**2 + (y - 0.04)**2 > 0.01**2
boundary: {x_min: 100, x_max: 20}
flux: {y_min: 0, y_max: 0, region: 0}
