# Both conductivities of two_phase, from 200 simulated readings.
defaults: [two_phase, _self_]
liquid: {conductivity: k_liquid}
solid: {conductivity: k_solid}
unknowns: {k_liquid: 1.3, k_solid: 1.6}
truth: {k_liquid: 2, k_solid: 1}
