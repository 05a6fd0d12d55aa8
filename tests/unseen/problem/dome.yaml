# A power-law membrane over a dome. Its slope vanishes in the corners of the box.
defaults: [obstacle, _self_]
domain: {x: [-1, 1], y: [-1, 1]}
p: 3
lower: 0.5 - 2*(x**2 + y**2)
