# A hot pipe melts the solid around it.
defaults: [phase_change, _self_]
domain: {x: [-3, 3], y: [-3, 3], t: [0.1, 1]}
region: 0.2**2 < x**2 + y**2 < 3**2
let:
  l: 0.68034289674387057
  z: (x**2 + y**2)/(8*t)
  profile: where(z < l**2, 2*(expi(-l**2) - expi(-z)), expi(-2*z)/expi(-2*l**2) - 1)
liquid: {conductivity: 2, heat_capacity: 1}
boundary: profile
initial: profile
exact: profile
