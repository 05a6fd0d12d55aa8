# A wax store is charged, for a range of wall temperatures.
defaults: [phase_change, _self_]
domain: {x: [0, 0.04], t: [0, 7200]}
parameters: {wall: [60, 80]}
liquid: {conductivity: 0.15, heat_capacity: 1.8e6}
solid: {conductivity: 0.25, heat_capacity: 1.9e6}
latent_heat: 1.6e8
melting_point: 45
boundary: {x_min: wall}
flux: {x_max: 0}
initial: 25
