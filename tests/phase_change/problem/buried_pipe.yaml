# A cold pipe freezes the wet soil around it.
defaults: [phase_change, _self_]
domain: {x: [-1, 1], y: [-1, 1], t: [0, 2e5]}
region: {pipe: x**2 + y**2 > 0.15**2}
liquid: {conductivity: 1.5, heat_capacity: 2.8e6}
solid: {conductivity: 2.3, heat_capacity: 2e6}
latent_heat: 1e8
boundary: {pipe: -20, x_min: 5, x_max: 5, y_min: 5, y_max: 5}
initial: 5
