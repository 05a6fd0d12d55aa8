"""The residual network."""

from torch import nn

from kanlab.config.validation import Depth, Width
from kanlab.models.dense import Activation, Linear, activate
from kanlab.network import Network
from kanlab.numerics.jet import Jet
from kanlab.numerics.random import RandomStreams


class ResNet(Network):
    """An input layer, then `depth` blocks x -> f(x + B f(A x)) of `width` units."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        streams: RandomStreams,
        *,
        width: Width,
        depth: Depth,
        activation: Activation = "tanh",
    ) -> None:
        super().__init__()
        self.activation = activation
        self.first = Linear.random(inputs, width, streams)
        self.inner = nn.ModuleList(Linear.random(width, width, streams) for _ in range(depth))
        self.outer = nn.ModuleList(Linear.random(width, width, streams) for _ in range(depth))
        self.last = Linear.random(width, outputs, streams, scale=0.1)

    def forward(self, x: Jet) -> Jet:
        x = activate(self.activation, self.first(x))
        for inner, outer in zip(self.inner, self.outer, strict=True):
            x = activate(self.activation, x + outer(activate(self.activation, inner(x))))
        return self.last(x)
