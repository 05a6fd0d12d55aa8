# Neumann's solution with two phases: a warm wall melts a cold solid.
defaults: [phase_change, _self_]
domain: {x: [0, 2], t: [0.1, 1]}
let:
  l: 0.4075099813497971
  melt: 1 - erf(x/(2*sqrt(2*t)))/erf(l)
  profile: where(x < 2*l*sqrt(2*t), melt, erfc(x/(2*sqrt(t)))/erfc(l*sqrt(2)) - 1)
liquid: {conductivity: 2, heat_capacity: 1}
boundary: profile
initial: profile
exact: profile
