# A minimal surface over a dome.
defaults: [obstacle, _self_]
domain: {x: [-1, 1], y: [-1, 1]}
let: {area: "sqrt(1 + diff(u, x)**2 + diff(u, y)**2)"}
equation: -diff(diff(u, x)/area, x) - diff(diff(u, y)/area, y)
lower: 0.4 - 1.5*(x**2 + y**2)
