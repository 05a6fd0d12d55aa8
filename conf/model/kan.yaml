_target_: kan
width: ${family.kan.width}
depth: ${family.kan.depth} # hidden layers
grid: ${family.kan.grid} # intervals of each spline
order: ${family.kan.order} # 1 to 5; 3 is cubic
refine: [] # finer grids to continue on, each a multiple of the last
products: ${family.kan.products} # nodes that multiply one spline of each input
edge: ${oc.select:family.kan.edge,spline} # spline, or the papers' variants: affine, silu
base_scale: ${oc.select:family.kan.base_scale,1} # how large the silu branch starts
