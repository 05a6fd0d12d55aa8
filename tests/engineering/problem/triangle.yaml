# Elastic torsion of a triangular bar.
defaults: [obstacle, _self_]
domain: {x: [-1, 2], y: [-1.8, 1.8]}
region: x + sqrt(3)*y < 2 and x - sqrt(3)*y < 2
source: 2
exact: (x + 1)*((2 - x)**2 - 3*y**2)/6
