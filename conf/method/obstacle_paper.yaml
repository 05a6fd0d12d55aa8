_target_: obstacle_paper
points: 2048
lift: null
let: null
