# The family: -div(coefficient |grad u|^(p-2) grad u) = source, wherever lower < u < upper.
defaults:
  - /family@_global_.family: obstacle
  - /method@_global_.method: obstacle
  - /loss@_global_.loss: obstacle
  - _self_
_target_: obstacle
domain: {}
parameters: {} # by name, ranges that one training covers
region: null # the part of the box to solve on: a condition, or several by name
tables: {} # by name, files of measured values
columns: null # a file's name for a coordinate or a table, where it differs
let: {}
equation: null # it replaces p, coefficient and source: a formula with u and diff(u, x)
p: 2
coefficient: 1
source: 0
lower: null
upper: null
initial: null # with it, t is time
boundary: 0
flux: {} # by face, the outward normal derivative; it may depend on u
periodic: [] # coordinates whose two faces are joined
outflow: [] # faces that take no condition
exact: null
unknowns: {} # by name, constants or functions to fit to the readings
data: null # a file of readings; without it, they are simulated from exact
noise: 0 # of simulated readings, over their standard deviation
truth: {} # the unknowns' true values, for the metrics
