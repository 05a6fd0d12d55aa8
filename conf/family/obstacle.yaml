# Model sizes for every obstacle problem: about 600 weights. They are about 1,200 if the problem has
# three or four coordinates and no mesh can add local terms to the network.
kan:
  width: ${by_size:${problem},5,8}
  depth: 3
  grid: ${by_size:${problem},4,2}
  order: 5
  products: 0
mlp:
  width: ${by_size:${problem},16,22}
  depth: 3
resnet:
  width: ${by_size:${problem},11,16}
  depth: 2
