# Ice grows on a wall whose temperature varies along it.
defaults: [phase_change, _self_]
domain: {x: [0, 0.05], y: [0, 0.06], t: [0, 3000]}
periodic: [y]
liquid: null
solid: {conductivity: 2.2, heat_capacity: 1.9e6}
latent_heat: 3.06e8
boundary: {x_min: -15 + 5*cos(2*pi*y/0.06), x_max: 0}
initial: 0
