# A round membrane on a floor, with a stiffness from scattered samples.
defaults: [obstacle, _self_]
domain: {x: [-1, 1], y: [-1, 1]}
region: x**2 + y**2 < 1
tables: {k: data/conductivity.csv}
coefficient: k
source: -4
lower: -0.4
