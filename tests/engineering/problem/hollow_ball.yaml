# A spherical shell with a convective outside.
defaults: [obstacle, _self_]
domain: {x: [-1, 1], y: [-1, 1], z: [-1, 1]}
let: {r: sqrt(x**2 + y**2 + z**2)}
region: {inner: r > 0.4, outer: r < 1}
boundary: {inner: 1}
flux: {outer: -2*u}
exact: (1/r - 0.5)/2
