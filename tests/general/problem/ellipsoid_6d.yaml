# A load on a membrane in six dimensions, shifted and stretched.
defaults: [obstacle, _self_]
domain: {a: [0, 2], b: [0, 3], c: [-1, 1], d: [-1, 1], e: [-2, 1], f: [5, 6]}
let: {r: "sqrt((a - 0.8)**2 + ((b - 1)/1.5)**2 + c**2 + (d + 0.3)**2 + (e/2)**2 + (2*(f - 5.5))**2)", R: 1.3, profile: "where(r > R, r**2/12 + R**6/r**4/24 - R**2/8, 0)"}
equation: >
  1 - diff(u, a, a) - 2.25*diff(u, b, b) - diff(u, c, c) - diff(u, d, d) - 4*diff(u, e, e)
  - diff(u, f, f)/4
lower: 0
boundary: profile
