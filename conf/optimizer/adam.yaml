# @package _global_
steps: 10000
optimizer:
  _target_: adam
  lr: ${oc.select:family.adam.lr,1e-3}
  schedule: ${oc.select:family.adam.schedule,step} # step or cosine
  every: 2000
  factor: ${oc.select:family.adam.factor,0.5}
  weight_decay: ${oc.select:family.adam.weight_decay,0}
  clip: ${oc.select:family.adam.clip,null} # the largest norm of a seed's gradient
