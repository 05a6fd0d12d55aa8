# The family: heat_capacity u_t = conductivity Lap u + source in each phase. On the front,
# u = melting_point, and the jump in heat flux melts or freezes latent_heat per unit volume.
defaults:
  - /family@_global_.family: phase_change
  - /method@_global_.method: phase_change
  - /loss@_global_.loss: stefan
  - _self_
_target_: phase_change
domain: {}
parameters: {} # by name, ranges that one training covers
region: null # the part of the box to solve on: a condition, or several by name
tables: {} # by name, files of measured values
columns: null # a file's name for a coordinate, a table or u, where it differs
let: {}
liquid: {conductivity: 1, heat_capacity: 1} # per unit volume; null stays at the melting point
solid: {conductivity: 1, heat_capacity: 1}
latent_heat: 1
melting_point: 0
source: 0
boundary: null
flux: {} # by face, the outward normal derivative; it may depend on u
periodic: []
initial: ???
initial_liquid: null # a condition; by default, initial > melting_point
exact: null
unknowns: {} # by name, constants or functions to fit to the readings
data: null # a file of readings; without it, they are simulated from exact
noise: 0 # of simulated readings, over their standard deviation
truth: {} # the unknowns' true values, for the metrics
