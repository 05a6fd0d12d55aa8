# Current past a thin insulating slot.
defaults: [obstacle, _self_]
domain: {x: [0, 2], y: [0, 1]}
region: {slot: abs(x - 1) > 0.005 or y > 0.6}
boundary: {x_min: 1, x_max: 0}
flux: {slot: 0, y_min: 0, y_max: 0}
