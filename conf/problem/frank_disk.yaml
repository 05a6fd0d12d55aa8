# Frank's disk: a crystal grows into an undercooled liquid. Its front is physically unstable.
defaults: [phase_change, _self_]
domain: {x: [-4, 4], y: [-4, 4], t: [1, 2]}
let:
  S: 1.5621239282910615
  z: (x**2 + y**2)/t
  profile: where(z > S**2, (expi(-z/4)/expi(-S**2/4) - 1)/2, 0)
solid: null
initial_liquid: z > S**2
boundary: profile
initial: profile
exact: profile
