# Duffing's oscillator, with its cubic spring unknown (the second paper).
defaults: [dynamics, _self_]
states: [x, v]
known: {x: v, v: -x - 0.2*v}
learn: [v]
truth: {v: -0.3*x**3}
