# A square bar of ice at its melting point is dropped into warm water. A quarter is solved.
defaults: [phase_change, _self_]
domain: {x: [0, 0.03], y: [0, 0.03], t: [0, 400]}
liquid: {conductivity: 0.6, heat_capacity: 4.2e6}
solid: null
latent_heat: 3.06e8
boundary: {x_max: 30, y_max: 30}
flux: {x_min: 0, y_min: 0}
initial: "where(x**4 + y**4 < 0.015**4, 0, 30)"
