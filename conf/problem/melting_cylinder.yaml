# A cylinder of ice at its melting point shrinks in warm water.
defaults: [phase_change, _self_]
domain: {x: [-1.5, 1.5], y: [-1.5, 1.5], t: [0, 0.75]}
region: x**2 + y**2 < 1.5**2
let:
  z: (x**2 + y**2)/(4*(1 - t))
  profile: where(z > 0.25, exp(-0.25)*(expi(z) - expi(0.25))/4, 0)
solid: null
boundary: profile
initial: profile
exact: profile
