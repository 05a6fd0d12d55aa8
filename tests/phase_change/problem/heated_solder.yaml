# A current heats a solder joint, whose one end is held hot.
defaults: [phase_change, _self_]
domain: {x: [0, 0.01], t: [0, 2]}
liquid: {conductivity: 26, heat_capacity: 1.8e6}
solid: {conductivity: 50, heat_capacity: 1.5e6}
latent_heat: 4e8
melting_point: 183
source: 2e7
boundary: {x_min: 260, x_max: 60}
initial: 60
