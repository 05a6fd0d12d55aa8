# Weights of the dimensionless residuals.
pde: 1 # force and gap, or the equation on the free side of the front
obstacle: 4e4 # of the gap against the force
front: 3000 # u = obstacle on the front, and equal values on periodic faces
stress: 100 # the stress network against the stress of u, for p != 2
seam: 1 # forces along the lines where the data have a jump or a kink
flux: 1
