# A load that presses a membrane onto a plane, for a range of elliptical contact sets.
defaults: [obstacle, _self_]
domain: {x: [-1, 1], y: [-1, 1]}
parameters: {a: [0.5, 0.8], b: [0.2, 0.45]}
let:
  middle: (x**2 + y**2 - a**2 - b**2)/2
  z: max(middle + sqrt(middle**2 + b**2*x**2 + a**2*y**2 - a**2*b**2), 0) # the confocal ellipse
  A: sqrt(a**2 + z)
  B: sqrt(b**2 + z)
  outer: a*b/2*((x**2*(B/A - b/a) - y**2*(A/B - a/b))/(a**2 - b**2) - log((A + B)/(a + b)))
source: -1
lower: 0
boundary: outer
exact: where(x**2/a**2 + y**2/b**2 > 1, outer, 0)
