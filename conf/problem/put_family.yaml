# American puts for a range of volatilities and rates. t is the time to expiry.
defaults: [obstacle, _self_]
domain: {S: [10, 200], t: [0, 1]}
parameters: {sigma: [0.15, 0.4], r: [0.02, 0.08]}
let: {payoff: "max(40 - S, 0)"}
equation: diff(u, t) - sigma**2/2*S**2*diff(u, S, S) - r*S*diff(u, S) + r*u
lower: payoff
initial: payoff
boundary: payoff
