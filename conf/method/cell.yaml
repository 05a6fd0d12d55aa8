_target_: cell
window: 2 # samples: 2 is teacher forcing, and the paper's BPTT has 20
batch: 32
joined: false # whether a window may span two trajectories
patience: null # epochs without a decrease of the test loss before it stops
adapt_every: null # epochs between a KAN's grid updates
