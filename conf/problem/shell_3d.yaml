# shell in three dimensions.
defaults: [obstacle, _self_]
domain: {x: [-1, 1], y: [-1, 1], z: [-1, 1]}
let:
  r: sqrt(x**2 + y**2 + z**2)
  q: r**2 - 0.49
source: where(q > 0, -4*(2*r**2 + 3*q), -3.92*(1 - q))
lower: 0
boundary: q**2
exact: max(q, 0)**2
