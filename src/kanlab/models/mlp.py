"""The multilayer perceptron."""

from itertools import pairwise

from torch import nn

from kanlab.config.validation import Depth, Positive, Width
from kanlab.models.dense import Activation, Initialization, Linear, activate
from kanlab.network import Network
from kanlab.numerics.jet import Jet
from kanlab.numerics.random import RandomStreams


class MLP(Network):
    """`depth` hidden layers of `width` units. The last layer starts `output_scale` times as big."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        streams: RandomStreams,
        *,
        width: Width,
        depth: Depth,
        activation: Activation = "tanh",
        start: Initialization = "xavier",
        output_scale: Positive = 0.1,
    ) -> None:
        super().__init__()
        self.activation = activation
        sizes = [inputs, *[width] * depth]
        self.hidden = nn.ModuleList(
            Linear.random(*pair, streams, start) for pair in pairwise(sizes)
        )
        self.last = Linear.random(sizes[-1], outputs, streams, start, output_scale)

    def forward(self, x: Jet) -> Jet:
        for layer in self.hidden:
            x = activate(self.activation, layer(x))
        return self.last(x)
