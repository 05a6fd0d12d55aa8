# A constant heat flux melts the surface of a copper block.
defaults: [phase_change, _self_]
domain: {x: [0, 0.004], t: [0, 0.01]}
liquid: {conductivity: 165, heat_capacity: 4e6}
solid: {conductivity: 340, heat_capacity: 3.9e6}
latent_heat: 1.8e9
melting_point: 1358
flux: {x_min: "6e8/where(u > 1358, 165, 340)", x_max: 0}
initial: 300
