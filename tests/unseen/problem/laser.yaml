# A slab with insulated sides, heated by an uneven flux through its wall.
defaults: [stefan, _self_]
domain: {x: [0, 2], y: [0, 1], t: [0, 0.5]}
flux: {x_min: 1 + 2*t*(1 + cos(pi*y)), y_min: 0, y_max: 0}
initial: 0.3 - x
initial_front: 0.3
