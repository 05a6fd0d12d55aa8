# A parabolic front that travels without changing its shape.
defaults: [stefan, _self_]
domain: {x: [0, 2.5], y: [0.25, 1.25], t: [0, 1]}
let:
  z: x - t - 1
  w: sqrt(sqrt(z**2 + y**2) + z)
  profile: sqrt(exp(1)*pi/2)*(erf(1/sqrt(2)) - erf(w/sqrt(2)))
boundary: profile
initial: profile
initial_front: 1 + (1 - y**2)/2
exact: profile
exact_front: 1 + t + (1 - y**2)/2
