# An American put on the geometric mean of five independent assets, in log prices.
defaults: [obstacle, _self_]
domain: {a: [-1, 1], b: [-1, 1], c: [-1, 1], d: [-1, 1], e: [-1, 1], t: [0, 1]}
let: {r: 0.05, sigma: 0.3, m: r - sigma**2/2, payoff: "max(100 - 100*exp((a + b + c + d + e)/5), 0)"}
equation: >
  diff(u, t) + r*u - m*(diff(u, a) + diff(u, b) + diff(u, c) + diff(u, d) + diff(u, e))
  - sigma**2/2*(diff(u, a, a) + diff(u, b, b) + diff(u, c, c) + diff(u, d, d) + diff(u, e, e))
lower: payoff
initial: payoff
boundary: payoff
