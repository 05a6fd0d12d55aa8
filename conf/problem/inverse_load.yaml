# The load of disk_torsion, from 200 simulated readings.
defaults: [disk_torsion, _self_]
source: load
unknowns: {load: 3}
truth: {load: 4}
