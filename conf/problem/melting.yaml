# Neumann's solution: a slab melts from a wall at a fixed temperature.
defaults: [stefan, _self_]
domain: {x: [0, 1.5], t: [0.1, 1]}
let:
  l: 0.6200626333135955
  profile: 1 - erf(x/(2*sqrt(t)))/erf(l)
boundary: 1
initial: profile
initial_front: 2*l*sqrt(t)
exact: profile
exact_front: 2*l*sqrt(t)
