"""PINA's KAN, with cubic splines."""

import torch
lazy from pina.model import KolmogorovArnoldNetwork


def create_pina_kan(sizes: list[int], grid: int) -> torch.nn.Module:
    # torch_geometric, which PINA imports, scripts some classes that its KAN does not use.
    torch.jit.script = lambda target: target
    return KolmogorovArnoldNetwork(sizes, spline_order=4, n_knots=grid + 7)
