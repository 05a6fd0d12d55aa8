"""The quantities that a stage trains: network weights and physical constants."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from kanlab.core.jacobian import flatten
from kanlab.network import Layer, Network, weight
from kanlab.numerics.jet import Jet


class Constants(Layer):
    """Trainable scalars, as a layer, so that every optimiser treats them like weights."""

    def __init__(self, initial_values: Sequence[float], seed_count: int) -> None:
        super().__init__()
        self.values = weight(
            torch.tensor(initial_values, dtype=torch.float64).repeat(seed_count, 1)
        )

    def broadcast(self, points: Tensor) -> Tensor:
        """The constants at each of the points [seeds, n, d], as [seeds, n, constants]."""
        return self(Jet.constant(points.detach())).value

    def transform(self, x: Jet) -> Jet:
        return Jet.constant(self.values.unsqueeze(1).repeat(1, x.data.shape[1], 1))

    def add_jacobian(self, x: Jet, cotangent: Tensor, out: Tensor) -> None:
        out += cotangent[:, :, 0]


class ParameterSet:
    """The weights of every `Layer` in some modules, as one vector per seed."""

    def __init__(self, *modules: nn.Module) -> None:
        descendants = [descendant for module in modules for descendant in module.modules()]
        self.networks = [module for module in descendants if isinstance(module, Network)]
        self.layers = [module for module in descendants if isinstance(module, Layer)]
        self.tensors = [tensor for layer in self.layers for tensor in layer.parameters()]
        growth = max((network.growth for network in self.networks), default=1)
        self.final_sizes = [round(layer.size * growth) for layer in self.layers]
        """Each layer's number of weights per seed, on the finest grid."""
        self.final_size = round(sum(layer.size for layer in self.layers) * growth)

    def read(self) -> Tensor:
        """A copy of the values, as [seeds, size]."""
        return flatten(self.tensors)

    def write(self, values: Tensor) -> None:
        """Set the values from [seeds, size]."""
        parts = values.split([tensor.shape[1:].numel() for tensor in self.tensors], 1)
        for tensor, part in zip(self.tensors, parts, strict=True):
            tensor.copy_(part.view_as(tensor))
