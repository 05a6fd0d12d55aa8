# The family: state' = known + a learned term, for each state in learn.
defaults:
  - /family@_global_.family: dynamics
  - /method@_global_.method: shooting
  - /loss@_global_.loss: shooting
  - _self_
_target_: dynamics
states: ???
inputs: [] # measured columns that drive the system
let: {}
unknowns: {} # constants to fit, with their initial values
known: {}
learn: ???
truth: null
noise: 0
forcing: 0
data: null
columns: null # the file's name for t, run, a state or an input, where it differs
library: {degree: 3, extra: [], propose: true}
simulation: {runs: 8, duration: 20, step: 0.05, start: null} # start: [-2, 2] for each state
