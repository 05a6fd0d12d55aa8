# A fillet freezes through between two cold plates.
defaults: [phase_change, _self_]
domain: {x: [0, 0.03], t: [0, 1500]}
liquid: {conductivity: 0.5, heat_capacity: 3.8e6}
solid: {conductivity: 1.6, heat_capacity: 2e6}
latent_heat: 2.5e8
melting_point: -1
boundary: {x_min: -35, x_max: -25}
initial: 6
