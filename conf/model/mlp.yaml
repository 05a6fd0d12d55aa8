_target_: mlp
width: ${family.mlp.width}
depth: ${family.mlp.depth} # hidden layers
activation: ${oc.select:family.mlp.activation,tanh} # tanh, relu, sigmoid, silu or sin
start: ${oc.select:family.mlp.start,xavier} # xavier or fan_in
output_scale: ${oc.select:family.mlp.output_scale,0.1}
