# An American put under Black and Scholes. t is the time to expiry.
defaults: [obstacle, _self_]
domain: {S: [20, 120], t: [0, 1]}
let: {r: 0.06, sigma: 0.2, payoff: "max(40 - S, 0)"}
equation: diff(u, t) - sigma**2/2*S**2*diff(u, S, S) - r*S*diff(u, S) + r*u
lower: payoff
initial: payoff
boundary: payoff
