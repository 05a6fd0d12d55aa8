"""Jets: values with their coordinate derivatives, propagated by forward-mode differentiation."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from typing import Any

import torch
from torch import Tensor

from kanlab.expressions.graph import ZERO, Expr, Program, compile_program


@dataclass(frozen=True)
class Channels:
    """A jet's channels: the value, `first` partial derivatives, then the `second` channels.

    A second channel is the sum of d2/dxi dxj over its pairs (i, j), so a Laplacian costs one
    channel in any dimension.
    """

    first: int = 0
    second: tuple[tuple[tuple[int, int], ...], ...] = ()

    @classmethod
    def laplacian(cls, dimension: int, space: int | None = None) -> Channels:
        """The gradient, and the Laplacian over the first `space` coordinates."""
        return cls(dimension, (tuple((i, i) for i in range(space or dimension)),))

    @classmethod
    def hessian(cls, dimension: int) -> Channels:
        return cls(dimension, tuple(((i, j),) for i in range(dimension) for j in range(i + 1)))

    def __len__(self) -> int:
        return 1 + self.first + len(self.second)

    @cached_property
    def terms(self) -> list[tuple[int, int, int]]:
        """(c, a, b) for each product of channels a and b that feeds the second channel c."""
        numbered = enumerate(self.second, 1 + self.first)
        return [(c, 1 + i, 1 + j) for c, pairs in numbered for i, j in pairs]


VALUE = Channels()

IS_TRACING = ContextVar("is_tracing", default=False)
"""Whether torch is recording a graph, which can hold torch's own operations only."""


@dataclass(frozen=True)
class Jet:
    """`data` is [seeds, points, channels, features]."""

    data: Tensor
    channels: Channels = VALUE

    @classmethod
    def constant(cls, values: Tensor) -> Jet:
        """Values [seeds, points, features] with no derivatives."""
        return cls(values.unsqueeze(2))

    @property
    def value(self) -> Tensor:
        return self.data[:, :, 0]

    @property
    def first(self) -> Tensor:
        return self.data[:, :, 1 : 1 + self.channels.first]

    @property
    def second(self) -> Tensor:
        return self.data[:, :, 1 + self.channels.first :]

    def __getitem__(self, features: slice) -> Jet:
        return Jet(self.data[..., features], self.channels)

    def __add__(self, other: Jet) -> Jet:
        return Jet(self.data + other.data, self.channels)

    def __mul__(self, other: Jet) -> Jet:
        if not self.channels.first:
            return Jet(self.data * other.data)
        a, b = self.data.unbind(2), other.data.unbind(2)
        parts = [a[0] * b[0], *(a[0] * b[c] + a[c] * b[0] for c in range(1, len(a)))]
        for c, i, j in self.channels.terms:
            parts[c] = parts[c] + a[i] * b[j] + a[j] * b[i]
        return Jet(torch.stack(parts, 2), self.channels)

    def chain(self, value: Tensor, slope: Tensor, curvature: Tensor) -> Jet:
        """f(self), from f, f' and f'' at its value, each [seeds, points, features]."""
        x = self.data.unbind(2)
        parts = [value, *(slope * channel for channel in x[1:])]
        for c, i, j in self.channels.terms:
            parts[c] = torch.addcmul(parts[c], curvature * x[i], x[j])
        return Jet(torch.stack(parts, 2), self.channels)


class _Evaluate(torch.autograd.Function):
    """Formulas with symbolic gradients, so that an unused branch cannot propagate a NaN."""

    @staticmethod
    def forward(ctx: Any, points: Tensor, formulas: tuple[Expr, ...], names: Any) -> Tensor:
        ctx.save_for_backward(points)
        ctx.formulas, ctx.names = formulas, names
        return _run_program(compile_program(formulas, names), points)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None, None]:
        slopes = _run_program(_compile_gradients(ctx.formulas, ctx.names), *ctx.saved_tensors)
        pairs = zip(slopes.chunk(len(ctx.formulas), -1), cotangent.split(1, -1), strict=True)
        return reduce(Tensor.add_, (slope * part for slope, part in pairs)), None, None


def _run_program(formulas: Program, points: Tensor) -> Tensor:
    if points.is_cpu:  # NumPy's cost per call is a quarter of torch's.
        return torch.from_numpy(formulas(points.detach().numpy()))
    return formulas(points, torch)


@cache
def _compile_gradients(formulas: tuple[Expr, ...], names: tuple[str, ...]) -> Program:
    slopes = [f.derivative(name) for f in formulas for name in names]
    # The value of an unknown function is an argument of its own, so it has no further derivatives.
    others = dict.fromkeys({name for slope in slopes for name in slope.variables} - {*names}, 0)
    return Program([slope.substitute(others) for slope in slopes] if others else slopes, names)


@cache
def _expand_channels(
    formulas: tuple[Expr, ...], names: tuple[str, ...], channels: Channels
) -> tuple[Expr, ...]:
    first = [[f.derivative(name) for f in formulas] for name in names[: channels.first]]
    second = [
        sum((first[i][k].derivative(names[j]) for i, j in pairs), ZERO)
        for pairs in channels.second
        for k in range(len(formulas))
    ]
    return (*formulas, *(slope for row in first for slope in row), *second)


def evaluate_formulas(formulas: Sequence[Expr], names: Sequence[str], points: Tensor) -> Tensor:
    """Formulas at points [..., len(names)], as [..., len(formulas)]."""
    if IS_TRACING.get():
        return compile_program(tuple(formulas), tuple(names)).evaluate_with_autograd(points, torch)
    return _Evaluate.apply(points, tuple(formulas), tuple(names))


def evaluate_formula_jet(
    formulas: Sequence[Expr], names: Sequence[str], points: Tensor, channels: Channels
) -> Jet:
    """The jet of formulas at points [seeds, points, len(names)]."""
    values = evaluate_formulas(
        _expand_channels(tuple(formulas), tuple(names), channels), names, points
    )
    return Jet(values.unflatten(-1, (len(channels), len(formulas))), channels)
