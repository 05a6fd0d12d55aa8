# Seepage through a rectangular dam, in Baiocchi's variable.
defaults: [obstacle, _self_]
domain: {x: [0, 16], y: [0, 24]}
source: -1
lower: 0
boundary:
  x_min: (24 - y)**2/2
  x_max: max(4 - y, 0)**2/2
  y_min: 288 - 17.5*x
  y_max: 0
