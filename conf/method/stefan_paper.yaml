_target_: stefan_paper
points: 2048
edge_points: 512 # on the front, at the start, and on each face with a flux
redraw: 1 # steps between batches
front: {width: 32, depth: 2} # the model's keys that differ for the front's network
