# A re-entrant corner, and degenerate contact for 3/4 < r < 5/4 (Bartels and Carstensen, 2004).
defaults: [obstacle, _self_]
domain: {x: [-2, 2], y: [-2, 2]}
region: x < 0 or y > 0
let:
  r: sqrt(x**2 + y**2)
  mode: sin(2/3*(atan2(-x - y, y - x) + 3*pi/4))
  z: min(max(2*r - 0.5, 0), 1)
  cutoff: 1 - 10*z**3 + 15*z**4 - 6*z**5
  slope: -60*z**2*(1 - z)**2
  curvature: -240*z*(1 - z)*(1 - 2*z)
source: where(r > 1.25, -1, where(r > 0.25, -(r**(2/3)*curvature + 7/3*r**(-1/3)*slope)*mode, 0))
lower: 0
exact: r**(2/3)*cutoff*mode
