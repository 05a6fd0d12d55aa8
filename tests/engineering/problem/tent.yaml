# A sheet that sags onto a noisy height map.
defaults: [obstacle, _self_]
domain: {x: [0, 120], y: [0, 80]}
tables: {height: data/terrain.csv}
columns: {x: Easting, y: Northing}
lower: height
source: -0.002
