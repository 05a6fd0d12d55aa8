# A dome in three dimensions.
defaults: [obstacle, _self_]
domain: {x: [-1, 1], y: [-1, 1], z: [-1, 1]}
lower: 0.4-(x**2+y**2+z**2)
