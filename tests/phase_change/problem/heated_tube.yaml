# A hot tube melts the paraffin around it, inside an insulated shell.
defaults: [phase_change, _self_]
domain: {x: [-0.03, 0.03], y: [-0.03, 0.03], t: [0, 3600]}
region: {tube: x**2 + y**2 > 0.006**2, shell: x**2 + y**2 < 0.03**2}
liquid: {conductivity: 0.15, heat_capacity: 1.7e6}
solid: {conductivity: 0.3, heat_capacity: 1.8e6}
latent_heat: 1.7e8
melting_point: 52
boundary: {tube: 80}
flux: {shell: 0}
initial: 40
