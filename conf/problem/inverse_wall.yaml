# The history of the wall's temperature in melting, from 200 simulated readings.
defaults: [melting, _self_]
boundary: wall
unknowns:
  wall: {coordinates: [t], initial_value: 0.6}
truth: {wall: 1}
