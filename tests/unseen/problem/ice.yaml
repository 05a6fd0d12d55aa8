# Ice at its melting point, behind a wall that is suddenly 20 K warmer. Metres, seconds, kelvin.
defaults: [stefan, _self_]
domain: {x: [0, 0.1], t: [0, 3600]}
diffusivity: 1.4e-7
latent_heat: 79.9
boundary: 20
initial: 0
initial_front: 0.002
