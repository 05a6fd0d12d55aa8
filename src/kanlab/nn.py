"""kanlab's architectures as ordinary torch modules, from [..., inputs] to [..., outputs].

They draw their initial weights from torch's generator, in torch's default dtype.
Derivatives of any order, `torch.func` and `torch.export` work, through torch's own operations.
"""

from collections.abc import Sequence
from itertools import compress, pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from kanlab.errors import UserError, suggest_name
from kanlab.models.bspline import Basis
from kanlab.models.dense import ACTIVATIONS, Activation, activate
from kanlab.models.fusing import can_fuse
from kanlab.models.kan import MAX_GRID, MAX_ORDER, create_spline
from kanlab.models.spline import sum_edges
from kanlab.numerics.jet import Jet
from kanlab.numerics.random import RandomStreams
lazy from kanlab.models import fused_spline

__all__ = ["KAN", "MLP", "ResNet"]


def _check_sizes(sizes: Sequence[int]) -> None:
    if len(sizes) < 2 or min(sizes) < 1:
        raise UserError(
            f"sizes={list(sizes)}: give the positive number of inputs, of nodes in each hidden "
            "layer, and of outputs, as in [2, 5, 1]."
        )


def _is_plain(x: Tensor, *weights: Tensor) -> bool:
    """Whether nothing traces or transforms these tensors, which needs torch's own operations."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    if torch._C._are_functorch_transforms_active() or torch._C._len_torch_dispatch_stack():
        return False
    return x.dtype in (torch.float32, torch.float64) and all(
        type(t) in (Tensor, nn.Parameter)
        and t.dtype == x.dtype
        and forward_ad.unpack_dual(t).tangent is None
        and not torch._C._functorch.is_legacy_batchedtensor(t)
        for t in (x, *weights)
    )


class _FusedSpline(torch.autograd.Function):
    """The fused kernels. A gradient that is differentiated again comes from the portable path."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, basis: Basis) -> Tensor:
        ctx.save_for_backward(x, weights)
        ctx.basis, ctx.inputs = basis, fused_spline.prepare_inputs(Jet(x), basis)
        return fused_spline.compute_outputs(ctx.inputs, Jet(x), weights, basis)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        (x, weights), is_needed = ctx.saved_tensors, ctx.needs_input_grad[:2]
        if not torch.is_grad_enabled() and _is_plain(cotangent):
            return *fused_spline.compute_gradients(ctx.inputs, weights, cotangent, *is_needed), None
        # As views, the two have no path to each other through earlier layers.
        with torch.enable_grad():
            x, weights = x.view_as(x), weights.view_as(weights)
            y = sum_edges(Jet(x), weights, ctx.basis).data
        inputs = list(compress((x, weights), is_needed))
        gradients = iter(torch.autograd.grad(y, inputs, cotangent, create_graph=True))
        return *(next(gradients) if flag else None for flag in is_needed), None


class KAN(nn.Module):
    """A Kolmogorov-Arnold network with a B-spline on every edge, as `model=kan` trains.

    Args:
        sizes: The number of inputs, of nodes in each hidden layer, and of outputs.
        grid: Each spline's intervals on [-1, 1]. Scale inputs to that range: outside it, the end
            pieces continue. Hidden layers apply tanh first.
        order: The splines' degree, from 1 to 5.
    """

    def __init__(self, sizes: Sequence[int], grid: int = 5, order: int = 3) -> None:
        super().__init__()
        _check_sizes(sizes)
        if not (1 <= grid <= MAX_GRID and 1 <= order <= MAX_ORDER):
            raise UserError(
                f"grid={grid}, order={order}: give a grid from 1 to {MAX_GRID} and an order from 1 "
                f"to {MAX_ORDER}."
            )
        self.input_count = sizes[0]
        streams = RandomStreams([int(torch.randint(2**62, (), device="cpu"))], "kan")
        self.layers: Any = nn.ModuleList(
            create_spline(streams, sizes, index, grid, order) for index in range(len(sizes) - 1)
        )
        self.to(torch.get_default_device(), torch.get_default_dtype()).requires_grad_()

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1] != self.input_count:
            raise UserError(f"x has shape {list(x.shape)}: give [..., {self.input_count}].")
        jet = Jet.constant(x.reshape(1, -1, self.input_count))
        is_fused = can_fuse(jet) and _is_plain(x, *self.parameters())
        for layer in self.layers:
            if is_fused:
                jet = Jet(_FusedSpline.apply(jet.data, layer.coefficients, layer.basis))
            else:
                jet = layer.transform_with_torch(jet)
        return jet.value.reshape(*x.shape[:-1], jet.value.shape[-1])


class _Dense(nn.Module):
    def __init__(self, sizes: Sequence[int], activation: Activation) -> None:
        super().__init__()
        _check_sizes(sizes)
        if activation not in ACTIVATIONS:
            raise UserError(
                f"activation={activation}: unknown. {suggest_name(activation, ACTIVATIONS)}"
            )
        self.activation = activation

    def activate(self, x: Tensor) -> Tensor:
        return activate(self.activation, Jet(x)).data


class MLP(_Dense):
    """A multilayer perceptron.

    Args:
        sizes: The number of inputs, of units in each hidden layer, and of outputs.
        activation: tanh, relu, sigmoid, silu or sin.
    """

    def __init__(self, sizes: Sequence[int], activation: Activation = "tanh") -> None:
        super().__init__(sizes, activation)
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))

    def forward(self, x: Tensor) -> Tensor:
        for index, layer in enumerate(self.layers):
            x = layer(self.activate(x) if index else x)
        return x


class ResNet(_Dense):
    """An input layer, a block x -> f(x + B f(A x)) for each hidden size, and an output layer.

    Args:
        sizes: The number of inputs, the width of each block, and the number of outputs. The blocks
            have equal widths.
        activation: tanh, relu, sigmoid, silu or sin.
    """

    def __init__(self, sizes: Sequence[int], activation: Activation = "tanh") -> None:
        super().__init__(sizes, activation)
        input_count, *widths, output_count = sizes
        if len(set(widths)) != 1:
            raise UserError(
                f"sizes={list(sizes)}: give one or more equal widths, as in [2, 8, 8, 1]."
            )
        self.first = nn.Linear(input_count, widths[0])
        self.inner = nn.ModuleList(nn.Linear(width, width) for width in widths)
        self.outer = nn.ModuleList(nn.Linear(width, width) for width in widths)
        self.last = nn.Linear(widths[0], output_count)

    def forward(self, x: Tensor) -> Tensor:
        x = self.activate(self.first(x))
        for inner, outer in zip(self.inner, self.outer, strict=True):
            x = self.activate(x + outer(self.activate(inner(x))))
        return self.last(x)
