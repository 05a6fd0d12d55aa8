# A sheet of ice between two warm walls melts away.
defaults: [phase_change, _self_]
domain: {x: [-0.02, 0.02], t: [0, 1500]}
liquid: {conductivity: 0.6, heat_capacity: 4.2e6}
solid: null
latent_heat: 3.06e8
boundary: 40
initial: "40*max(abs(x) - 0.006, 0)/0.014"
