"""The seconds of an Adam step on the baseline's eop loss, with a peer's network."""

import sys

from baseline import GRID, compute_obstacle_loss, time_adam_step
from peer_pina import create_pina_kan
lazy from kan import KAN

name, sizes = sys.argv[1], [2, *[int(sys.argv[2])] * 3, 1]
if name == "pykan":
    network = KAN(sizes, grid=GRID, k=3, auto_save=False).speed()
else:
    network = create_pina_kan(sizes, GRID)
print(time_adam_step(lambda: compute_obstacle_loss(network, 2), network))
