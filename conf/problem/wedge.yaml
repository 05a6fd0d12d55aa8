# A p-Laplacian string over a wedge (Bueler and Farrell, arXiv:2308.06888). Any p above 5/4.
defaults: [obstacle, _self_]
domain: {x: [-3, 3]}
p: 4
let:
  p: ${problem.p}
  q: p/(p - 1)
  r: abs(x)
  edge: 2 - 0.2**(p - 1)
  top: 0.2**p/p + 2*(1/q - 0.2)
source: where(r < 1, 1, -1)
lower: -0.2*r
boundary: -0.6
exact: where(r <= 1, top - r**q/q, where(r <= edge, top + ((2 - r)**q - 2)/q, -0.2*r))
