# The 4-Laplacian over a dome.
defaults: [obstacle, _self_]
domain: {x: [0, 1], y: [0, 1]}
let:
  r: sqrt((x - 0.5)**2 + (y - 0.5)**2)
  outer: 1.5 - 12*0.25**(4/3)*r**(2/3)
p: 4
lower: 1 - 4*r**2
boundary: outer
exact: where(r <= 0.25, 1 - 4*r**2, outer)
