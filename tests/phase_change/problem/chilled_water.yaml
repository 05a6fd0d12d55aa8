# Water freezes from a plate, for a range of initial temperatures.
defaults: [phase_change, _self_]
domain: {x: [0, 0.06], t: [0, 1800]}
parameters: {start: [2, 15]}
liquid: {conductivity: 0.6, heat_capacity: 4.2e6}
solid: {conductivity: 2.2, heat_capacity: 1.9e6}
latent_heat: 3.06e8
boundary: {x_min: -20}
flux: {x_max: 0}
initial: start
