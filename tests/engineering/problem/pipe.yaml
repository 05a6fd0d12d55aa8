# A pipe's insulation, whose skin convects and radiates, in kelvin.
defaults: [obstacle, _self_]
domain: {x: [-0.1, 0.1], y: [-0.1, 0.1]}
region: {bore: x**2 + y**2 > 0.03**2, skin: x**2 + y**2 < 0.1**2}
boundary: {bore: 423.15}
flux: {skin: -(10*(u - 293.15) + 0.9*5.67e-8*(u**4 - 293.15**4))/0.5}
