# plop on a line, where the boundary data say nothing about the kinks.
defaults: [obstacle, _self_]
domain: {x: [0, 2]}
let:
  edge: min(x, 2 - x)
p: 4
source: -1
lower: where(0.5 <= x <= 1.5, 1, 0)
boundary: 0
exact: where(edge >= 0.5, 1, 0.75*(edge + 7.750868118362936)**(4/3) - 11.504340481898262)
