"""The seconds of a forward and a backward pass of a KAN module, kanlab's or a peer's."""

import sys

import torch
from harness import measure_best_time
from peer_pina import create_pina_kan
lazy from kan import KAN
lazy from kan_gpt.efficient_kan.model import KAN as EfficientKAN

import kanlab

name, point_count, *sizes = sys.argv[1], *map(int, sys.argv[2:])
network = {
    "kanlab": lambda: kanlab.nn.KAN(sizes, grid=5, order=3),
    "pykan": lambda: KAN([*sizes], grid=5, k=3, auto_save=False).speed(),
    "PINA": lambda: create_pina_kan(sizes, 5),
    "efficient-kan, in kan-gpt": lambda: EfficientKAN(sizes, grid=5, k=3),
}[name]()
x = 2 * torch.rand(point_count, sizes[0]) - 1
x = x[None] if "gpt" in name else x
print(measure_best_time(lambda: network(x).square().mean().backward(), 10))
