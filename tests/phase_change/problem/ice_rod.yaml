# A cold rod of ice is dropped into warm water.
defaults: [phase_change, _self_]
domain: {x: [-0.03, 0.03], y: [-0.03, 0.03], t: [0, 300]}
liquid: {conductivity: 0.6, heat_capacity: 4.2e6}
solid: {conductivity: 2.2, heat_capacity: 1.9e6}
latent_heat: 3.06e8
boundary: 25
initial: "where(x**2 + y**2 < 0.012**2, -5, 25)"
