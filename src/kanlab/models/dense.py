"""The components of a dense network, on jets: a linear map and activations."""

import math
from functools import partial
from typing import Literal, get_args

import torch
from torch import Tensor

from kanlab.models.fusing import can_fuse
from kanlab.network import Layer, weight
from kanlab.numerics.jet import Jet
from kanlab.numerics.random import RandomStreams
lazy from kanlab.models.backends.fused_dense import BLOCK, Affine, Chain

Activation = Literal["tanh", "relu", "sigmoid", "silu", "sin"]
ACTIVATIONS = get_args(Activation)
Initialization = Literal["xavier", "fan_in"]


def _compute_derivatives(name: Activation, v: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """An activation and its first three derivatives."""
    match name:
        case "tanh":
            y = v.tanh()
            slope = 1 - y * y
            return y, slope, -2 * y * slope, slope * (4 - 6 * slope)
        case "relu":
            zero = torch.zeros_like(v)
            return v.relu(), (v > 0).to(v.dtype), zero, zero
        case "sigmoid":
            s = v.sigmoid()
            sigmoid_slope = s * (1 - s)
            return (
                s,
                sigmoid_slope,
                sigmoid_slope * (1 - 2 * s),
                sigmoid_slope * (1 - 6 * sigmoid_slope),
            )
        case "silu":
            s0, s1, s2, s3 = _compute_derivatives("sigmoid", v)
            return v * s0, v * s1 + s0, v * s2 + 2 * s1, v * s3 + 3 * s2
        case "sin":
            y, slope = v.sin(), v.cos()
            return y, slope, -y, -slope


def activate(name: Activation, x: Jet) -> Jet:
    if not x.channels.first:
        return Jet(torch.nn.functional.silu(x.data) if name == "silu" else getattr(x.data, name)())
    if can_fuse(x) and x.data.shape[3] >= len(BLOCK):
        return Jet(Chain.apply(x.data, x.channels, partial(_compute_derivatives, name)), x.channels)
    return x.chain(*_compute_derivatives(name, x.value)[:3])


class Linear(Layer):
    """y = x matrix + bias, with `matrix` [seeds, inputs, outputs] and `bias` [seeds, outputs]."""

    def __init__(self, matrix: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self.matrix = weight(matrix)
        self.bias = None if bias is None else weight(bias)

    @classmethod
    def random(
        cls,
        inputs: int,
        outputs: int,
        streams: RandomStreams,
        start: Initialization = "xavier",
        scale: float = 1,
    ) -> Linear:
        """Xavier's uniform weights, or torch's default, which is bounded by the fan-in."""
        fan_in = 1 / math.sqrt(inputs)
        bound = math.sqrt(6 / (inputs + outputs)) if start == "xavier" else fan_in
        matrix = streams.symmetric(inputs, outputs)
        return cls(scale * bound * matrix, scale * fan_in * streams.symmetric(outputs))

    def transform(self, x: Jet) -> Jet:
        if can_fuse(x):
            return Jet(Affine.apply(x.data, self.matrix, self.bias), x.channels)
        y = (x.data.flatten(1, 2) @ self.matrix).unflatten(1, x.data.shape[1:3])
        if self.bias is not None:  # A constant changes only the value channel.
            padding = (0, 0, 0, len(x.channels) - 1)
            y = y + torch.nn.functional.pad(self.bias[:, None, None], padding)
        return Jet(y, x.channels)

    def add_jacobian(self, x: Jet, cotangent: Tensor, out: Tensor) -> None:
        shape = self.matrix.shape[1:]
        target = out[..., : shape.numel()].unflatten(-1, shape)
        for feature, part in zip(x.data.unbind(2), cotangent.unbind(2), strict=True):
            target.addcmul_(feature.unsqueeze(-1), part.unsqueeze(-2))
        if self.bias is not None:
            out[..., shape.numel() :] += cotangent[:, :, 0]
