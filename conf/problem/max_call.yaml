# An American call on the larger of two independent assets. t is the time to expiry.
defaults: [obstacle, _self_]
domain: {S1: [0, 300], S2: [0, 300], t: [0, 3]}
let: {r: 0.05, q: 0.1, sigma: 0.2, payoff: "max(max(S1, S2) - 100, 0)"}
equation: >
  diff(u, t) - sigma**2/2*(S1**2*diff(u, S1, S1) + S2**2*diff(u, S2, S2))
  - (r - q)*(S1*diff(u, S1) + S2*diff(u, S2)) + r*u
lower: payoff
initial: payoff
boundary: payoff
outflow: [S1_min, S2_min]
