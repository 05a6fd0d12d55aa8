# A membrane over a hemisphere (Bueler, PETSc for Partial Differential Equations).
defaults: [obstacle, _self_]
domain: {x: [-2, 2], y: [-2, 2]}
let:
  r: sqrt(x**2 + y**2)
  a: 0.697965148223374
  outer: -a**2/sqrt(1 - a**2)*log(r/2)
lower: where(r <= 0.9, sqrt(1 - r**2), (1 - 0.9*r)/sqrt(0.19))
boundary: outer
exact: where(r <= a, sqrt(1 - r**2), outer)
