_target_: phase_change
points: null # in each phase; by default, chosen from the model's size
edge_points: null # on the front
redraw: 5 # steps between batches
front: {} # the model's keys that differ for the front's network
