# Both are factors on weights that are chosen from the data.
data: 1
roughness: 1
