_target_: stefan
points: null # by default, chosen from the model's size
edge_points: null # on the front, at the start, and on each face with a flux
redraw: 5 # steps between batches
front: {} # the model's keys that differ for the front's network
