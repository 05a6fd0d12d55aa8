# A membrane over a dome, with drift and a cubic reaction.
defaults: [obstacle, _self_]
domain: {x: [-1, 1], y: [-1, 1]}
equation: -diff(u, x, x) - 2*diff(u, y, y) + 3*diff(u, x) + 5*u**3
lower: 0.5 - 2*x**2 - 1.5*y**2
