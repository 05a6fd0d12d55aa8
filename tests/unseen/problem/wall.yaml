# A phase that starts with no thickness, behind a wall whose temperature swings.
defaults: [stefan, _self_]
domain: {x: [0, 6], t: [0, 10]}
boundary: 1+0.5*sin(pi/2*t)
initial: 0
initial_front: 0
