# Steel solidifies against a water-cooled mould. SI units and kelvin.
defaults: [phase_change, _self_]
domain: {x: [0, 0.08], t: [0, 120]}
liquid: {conductivity: 35, heat_capacity: 5.6e6}
solid: {conductivity: 30, heat_capacity: 5e6}
latent_heat: 1.9e9
melting_point: 1790
flux: {x_min: "-1200/where(u > 1790, 35, 30)*(u - 300)", x_max: 0}
initial: 1820
