# A heated rod in cylindrical coordinates, with a tabulated source and a temperature limit.
defaults: [obstacle, _self_]
domain: {r: [0, 0.5], z: [0, 2]}
tables: {q: data/heating.csv}
coefficient: r
source: r*q
boundary: {z_min: 20}
flux: {r_min: 0, r_max: -8*(u - 20), z_max: 0}
upper: 42
