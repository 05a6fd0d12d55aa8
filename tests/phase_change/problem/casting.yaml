# An aluminium plate solidifies in a mould that draws heat. SI units and kelvin.
defaults: [phase_change, _self_]
domain: {x: [0, 0.05], t: [0, 30]}
liquid: {conductivity: 95, heat_capacity: 2.7e6}
solid: {conductivity: 210, heat_capacity: 2.9e6}
latent_heat: 1e9
melting_point: 933
flux: {x_min: -12*(u - 400), x_max: 0}
initial: 960
