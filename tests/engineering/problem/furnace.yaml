# Melting behind a wall with a tabulated temperature.
defaults: [stefan, _self_]
domain: {x: [0, 2], t: [0, 1]}
tables: {wall: data/wall.csv}
boundary: {x_min: wall}
initial: 0.2*(1 - x/0.2)
initial_front: 0.2
