# A wavy front whose first state is far from equilibrium.
defaults: [stefan, _self_]
domain: {x: [0, 3], y: [0, 1], t: [0, 0.5]}
let: {s0: 1+0.2*cos(2*pi*y)}
boundary: 1
flux: {y_min: 0, y_max: 0}
initial: 1-x/s0
initial_front: s0
