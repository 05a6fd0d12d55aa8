# Lorenz's system, with its two products unknown.
defaults: [dynamics, _self_]
states: [x, y, z]
known: {x: 10*(y - x), y: 28*x - y, z: -8/3*z}
learn: [y, z]
truth: {y: -x*z, z: x*y}
simulation:
  duration: 4
  step: 0.01
  start: {x: [-15, 15], y: [-20, 20], z: [5, 40]}
