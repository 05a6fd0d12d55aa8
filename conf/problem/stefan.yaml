# The family: u_t = diffusivity Lap u + source for x < s; on x = s, u = melting_point and
# latent_heat V_n = -diffusivity du/dn, with the opposite sign if the phase is solid.
defaults:
  - /family@_global_.family: stefan
  - /method@_global_.method: stefan
  - /loss@_global_.loss: stefan
  - _self_
  # `problem=stefan` is also an example. Its formulas must not reach other members of the family.
  - optional builtin@_here_: ${problem}
_target_: stefan
domain: {}
parameters: {} # by name, ranges that one training covers
tables: {} # by name, files of measured values
columns: null # a file's name for a coordinate or a table, where it differs
let: {}
diffusivity: 1
latent_heat: 1
melting_point: 0
phase: null # behind the front: liquid (melting) or solid (freezing); by default, from the data
source: 0
boundary: null
flux: {}
initial: ???
initial_front: ???
exact: null
exact_front: null
unknowns: {} # by name, constants or functions to fit to the readings
data: null # a file of readings; without it, they are simulated from exact
noise: 0 # of simulated readings, over their standard deviation
truth: {} # the unknowns' true values, for the metrics
