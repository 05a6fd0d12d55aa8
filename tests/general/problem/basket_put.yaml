# An American put on the mean of two correlated assets.
defaults: [obstacle, _self_]
domain: {A: [0, 300], B: [0, 300], t: [0, 0.5]}
let: {r: 0.05, sa: 0.3, sb: 0.2, rho: 0.5, payoff: "max(100 - (A + B)/2, 0)"}
equation: >
  diff(u, t) - sa**2/2*A**2*diff(u, A, A) - rho*sa*sb*A*B*diff(u, A, B) - sb**2/2*B**2*diff(u, B, B)
  - r*A*diff(u, A) - r*B*diff(u, B) + r*u
lower: payoff
initial: payoff
boundary: payoff
