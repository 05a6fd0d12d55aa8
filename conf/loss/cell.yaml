state: 1
entropy: 0
