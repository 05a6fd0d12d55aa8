_target_: shooting
samples: 20000 # the approximate maximum that the network trains on; coefficients use all
solution: best # the network or the formula, whichever validates best; or always the network
