# Van der Pol's oscillator, with its damping unknown (the second paper).
defaults: [dynamics, _self_]
states: [x, v]
known: {x: v, v: -x}
learn: [v]
truth: {v: (1 - x**2)*v}
