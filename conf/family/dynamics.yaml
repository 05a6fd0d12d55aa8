# The defaults for every discovery problem. The KAN is p(x) + q(v) + a(x) b(v) + c(x) d(v).
kan: {width: 8, depth: 0, grid: 20, order: 3, products: 2}
mlp: {width: 12, depth: 2}
resnet: {width: 8, depth: 1}
adam: {lr: 1e-2}
