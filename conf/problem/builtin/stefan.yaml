# A plane front that moves at an angle (the first paper, equations 43 to 45).
domain: {x: [0, 2.25], y: [0, 1], t: [0, 1]}
boundary: exp(1.25*t - x + y/2 + 0.5) - 1
initial: exp(-x + y/2 + 0.5) - 1
initial_front: y/2 + 0.5
exact: exp(1.25*t - x + y/2 + 0.5) - 1
exact_front: y/2 + 1.25*t + 0.5
