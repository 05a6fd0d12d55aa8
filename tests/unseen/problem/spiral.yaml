# An obstacle that winds ever faster towards its centre.
defaults: [obstacle, _self_]
domain: {x: [-1, 1], y: [-1, 1]}
let: {r: sqrt(x**2+y**2)}
lower: where(r>0, sin(2*pi/r+pi/2-atan2(y,x))+r*(r+1)/(r-2)-3*r+3.6, 3.6)
