# A membrane over nine small bumps.
defaults: [obstacle, _self_]
domain: {x: [0, 1], y: [0, 1]}
lower: sin(3*pi*x)**2*sin(3*pi*y)**2*0.2-0.05
source: -1
