# An American put under Heston's model, in which v is the variance. t is the time to expiry.
defaults: [obstacle, _self_]
domain: {S: [0, 20], v: [0, 1.5], t: [0, 0.25]}
let: {r: 0.1, kappa: 5, theta: 0.16, xi: 0.9, rho: 0.1, payoff: "max(10 - S, 0)"}
equation: >
  diff(u, t) - v*S**2/2*diff(u, S, S) - rho*xi*v*S*diff(u, S, v) - xi**2*v/2*diff(u, v, v)
  - r*S*diff(u, S) - kappa*(theta - v)*diff(u, v) + r*u
lower: payoff
initial: payoff
boundary: null
flux: {S_max: 0, v_max: 0}
outflow: [S_min, v_min]
