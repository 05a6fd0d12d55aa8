# Cavitation in a journal bearing with eccentricity 0.6.
defaults: [obstacle, _self_]
domain: {x: [0, 2*pi], y: [0, 20]}
coefficient: (1 + 0.6*cos(x))**3
source: 0.6*sin(x)
lower: 0
