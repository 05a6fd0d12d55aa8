# Weights of the dimensionless residuals.
heat: 1
initial: 100
interface: 100
stefan: 10
flux: 10
