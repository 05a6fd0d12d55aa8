_target_: obstacle
points: null # by default, chosen from the model's size
redraw: 5 # steps between batches
