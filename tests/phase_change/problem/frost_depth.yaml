# Wet soil freezes under a logged surface temperature.
defaults: [phase_change, _self_]
domain: {z: [0, 1.5], t: [0, 864000]}
tables: {surface: data/surface.csv}
liquid: {conductivity: 1.4, heat_capacity: 2.9e6}
solid: {conductivity: 2.1, heat_capacity: 2e6}
latent_heat: 9e7
boundary: {z_min: surface, z_max: 6}
initial: 2 + 4*z/1.5
