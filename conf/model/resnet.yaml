_target_: resnet
width: ${family.resnet.width}
depth: ${family.resnet.depth} # residual blocks, of two layers each
activation: tanh
