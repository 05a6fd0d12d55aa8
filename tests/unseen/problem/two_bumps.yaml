# A film stretched over two bumps and held down by a ceiling, in millimetres.
defaults: [obstacle, _self_]
domain: {x: [0, 200], y: [0, 100]}
lower: 8*exp(-((x - 50)**2 + (y - 50)**2)/600) + 5*exp(-((x - 160)**2 + (y - 35)**2)/400) - 1
upper: 1 + ((x - 110)**2 + (y - 60)**2)/300 + 8*exp(-((x - 50)**2 + (y - 50)**2)/2000)
source: 0.002
