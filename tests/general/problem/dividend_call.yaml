# An American call on a share that pays a dividend yield.
defaults: [obstacle, _self_]
domain: {S: [0, 300], t: [0, 2]}
let: {r: 0.08, q: 0.06, sigma: 0.3, payoff: "max(S - 100, 0)"}
equation: diff(u, t) - sigma**2/2*S**2*diff(u, S, S) - (r - q)*S*diff(u, S) + r*u
lower: payoff
initial: payoff
boundary: payoff
