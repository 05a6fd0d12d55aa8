# Model sizes for every Stefan problem: about 350 weights in each of its two networks.
kan: {width: 6, depth: 2, grid: 2, order: 5, products: 0}
mlp: {width: 16, depth: 2}
resnet: {width: 12, depth: 1}
