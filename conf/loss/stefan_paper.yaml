heat: 1
initial: 1000
interface: 100
stefan: 100
flux: 100
