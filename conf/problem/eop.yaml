# A membrane over a dome (the first paper, equations 36 and 37).
defaults: [obstacle, _self_]
domain: {x: [0, 1], y: [0, 1]}
let:
  r: sqrt((x - 0.5)**2 + (y - 0.5)**2)
  a: 0.2601967341094977
  outer: 1 - 4*a**2*(1 + 2*log(r/a))
lower: max(1 - 4*r**2, 0)
boundary: outer
exact: where(r <= a, 1 - 4*r**2, outer)
