# Ice behind a suddenly warm wall, for a range of wall temperatures and diffusivities.
defaults: [stefan, _self_]
domain: {x: [0, 0.03], t: [0, 3600]}
parameters: {wall: [278, 293], kappa: [1.2e-7, 1.6e-7]}
diffusivity: kappa
latent_heat: 79.9
melting_point: 273
boundary: wall
initial: 273
initial_front: 0
