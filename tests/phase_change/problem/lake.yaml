# A lake at 4 C freezes under cold air. SI units and degrees Celsius.
defaults: [phase_change, _self_]
domain: {x: [0, 0.5], t: [0, 86400]}
liquid: {conductivity: 0.6, heat_capacity: 4.2e6}
solid: {conductivity: 2.2, heat_capacity: 1.9e6}
latent_heat: 3.06e8
boundary: {x_min: -10, x_max: 4}
initial: 4
