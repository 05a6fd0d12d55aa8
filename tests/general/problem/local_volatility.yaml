# An American put whose volatility has a skew and a term structure.
defaults: [obstacle, _self_]
domain: {S: [30, 250], t: [0, 1]}
let: {r: 0.04, sigma: "0.25*(100/S)**0.5*(1 + 0.3*exp(-2*(1 - t)))", payoff: "max(100 - S, 0)"}
equation: diff(u, t) - sigma**2/2*S**2*diff(u, S, S) - r*S*diff(u, S) + r*u
lower: payoff
initial: payoff
boundary: payoff
