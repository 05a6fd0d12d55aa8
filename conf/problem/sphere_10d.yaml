# A load that presses a membrane onto a plane, with a ball in 10 dimensions as its contact set.
defaults: [obstacle, _self_]
domain:
  x1: [-1, 1]
  x2: [-1, 1]
  x3: [-1, 1]
  x4: [-1, 1]
  x5: [-1, 1]
  x6: [-1, 1]
  x7: [-1, 1]
  x8: [-1, 1]
  x9: [-1, 1]
  x10: [-1, 1]
let:
  d: 10
  a: sqrt(d/3)
  r: sqrt(x1**2 + x2**2 + x3**2 + x4**2 + x5**2 + x6**2 + x7**2 + x8**2 + x9**2 + x10**2)
  profile: where(r > a, r**2/(2*d) + a**d*r**(2 - d)/(d*(d - 2)) - a**2/(2*(d - 2)), 0)
source: -1
lower: 0
boundary: profile
exact: profile
