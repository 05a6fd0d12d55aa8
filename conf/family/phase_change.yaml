# Model sizes for every phase change problem: about 350 weights in each network, or 600 with three
# or four coordinates.
kan:
  width: ${by_size:${problem},6,7}
  depth: 2
  grid: ${by_size:${problem},2,3}
  order: 5
  products: 0
mlp:
  width: ${by_size:${problem},16,22}
  depth: 2
resnet:
  width: ${by_size:${problem},12,16}
  depth: 1
