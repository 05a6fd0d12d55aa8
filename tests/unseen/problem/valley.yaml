# A power-law membrane that sags around a dome.
defaults: [obstacle, _self_]
domain: {x: [-1, 1], y: [-1, 1]}
p: 3
lower: 0.3-3*(x**2+y**2)
source: -3
