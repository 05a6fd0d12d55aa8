# A power-law layer pressed onto a plane.
defaults: [obstacle, _self_]
domain: {x: [-1, 1], y: [-1, 1]}
p: 4
lower: -0.3
source: -3
