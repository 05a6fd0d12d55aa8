# A buried layer of ice thaws from both sides, and is gone before the end.
defaults: [phase_change, _self_]
domain: {z: [0, 1], t: [0, 3e6]}
liquid: {conductivity: 1.3, heat_capacity: 2.8e6}
solid: {conductivity: 2, heat_capacity: 2e6}
latent_heat: 1.1e8
boundary: {z_min: 12, z_max: 4}
initial: "where(z < 0.3, 12*(1 - z/0.3), where(z > 0.6, 10*(z - 0.6), -40*(z - 0.3)*(0.6 - z)))"
