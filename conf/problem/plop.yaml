# The 4-Laplacian over a step (the first paper, equations 38 to 40, with full constants).
# Its solution depends on x alone, so blending the boundary data inward already gives it, and a
# small error here shows little. plop_1d and plop_radial are the real tests of the p-Laplacian.
defaults: [obstacle, _self_]
domain: {x: [0, 2], y: [0, 2]}
let:
  edge: min(x, 2 - x)
  profile: where(0.5 <= x <= 1.5, 1, 0.75*(edge + 7.750868118362936)**(4/3) - 11.504340481898262)
p: 4
source: -1
lower: where(0.5 <= x <= 1.5, 1, 0)
boundary: profile
exact: profile
