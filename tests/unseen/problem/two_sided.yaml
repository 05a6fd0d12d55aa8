# Two obstacles, and a source with several jumps.
defaults: [obstacle, _self_]
domain: {x: [0, 1], y: [0, 1]}
let: {d: "min(min(x,1-x),min(y,1-y))"}
source: where(abs(x-y)<=0.1 and x<=0.3, 300, where(x<=1-y, -70*exp(y), 15*exp(y))*sin(3*pi*x)**2)
lower: -d
upper: 0.2
