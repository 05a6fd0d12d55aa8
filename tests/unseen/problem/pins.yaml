# Two small, flat pins.
defaults: [obstacle, _self_]
domain: {x: [0, 1], y: [0, 1]}
lower: where(abs(x-0.6)+abs(y-0.6)<0.04, 5, where((x-0.6)**2+(y-0.25)**2<0.001, 4.5, 0))
