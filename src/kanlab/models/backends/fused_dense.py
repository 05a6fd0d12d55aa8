"""A dense layer on a CPU: the affine map and the activation, each as one autograd node."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kanlab.models.backends.simd import load, store
from kanlab.models.fusing import Array, get_term_array, reject_second_order, to_numpy
from kanlab.numerics.jet import Channels, Jet
from kanlab.support.compiled import kernel

BLOCK = (0, 0, 0, 0)
"""Features that are computed at once. There must be no fewer: the last block overlaps instead."""


@kernel
def _apply_chain_rule(x: Array, terms: Array, f0: Array, f1: Array, f2: Array, y: Array) -> None:
    """`Jet.chain`. x and y are [points, channels, features], and each f is [points, features]."""
    for n in range(len(x)):
        for start in range(0, x.shape[2], len(BLOCK)):
            i = min(start, x.shape[2] - len(BLOCK))
            slope, curvature = load(f1, (n, i), BLOCK), load(f2, (n, i), BLOCK)
            store(y, (n, 0, i), load(f0, (n, i), BLOCK))
            for c in range(1, x.shape[1]):
                store(y, (n, c, i), slope * load(x, (n, c, i), BLOCK))
            for term in range(len(terms)):
                c, a, b = terms[term, 0], terms[term, 1], terms[term, 2]
                product = load(x, (n, a, i), BLOCK) * load(x, (n, b, i), BLOCK)
                store(y, (n, c, i), load(y, (n, c, i), BLOCK) + curvature * product)


@kernel
def _apply_chain_rule_backward(
    x: Array, terms: Array, f1: Array, f2: Array, f3: Array, dy: Array, dx: Array
) -> None:
    """The cotangent of x, from that of y."""
    for n in range(len(x)):
        for start in range(0, x.shape[2], len(BLOCK)):
            i = min(start, x.shape[2] - len(BLOCK))
            slope, curvature = load(f1, (n, i), BLOCK), load(f2, (n, i), BLOCK)
            by_value = slope * load(dy, (n, 0, i), BLOCK)
            for c in range(1, x.shape[1]):
                part = load(dy, (n, c, i), BLOCK)
                by_value = by_value + part * curvature * load(x, (n, c, i), BLOCK)
                store(dx, (n, c, i), part * slope)
            for term in range(len(terms)):
                c, a, b = terms[term, 0], terms[term, 1], terms[term, 2]
                part = load(dy, (n, c, i), BLOCK)
                xa, xb = load(x, (n, a, i), BLOCK), load(x, (n, b, i), BLOCK)
                by_value = by_value + part * load(f3, (n, i), BLOCK) * xa * xb
                store(dx, (n, a, i), load(dx, (n, a, i), BLOCK) + part * curvature * xb)
                store(dx, (n, b, i), load(dx, (n, b, i), BLOCK) + part * curvature * xa)
            store(dx, (n, 0, i), by_value)


def _flatten_points(tensor: Tensor) -> np.ndarray:
    return to_numpy(tensor.flatten(0, 1))


class Chain(torch.autograd.Function):
    """f of a jet's data, where `derivatives` gives f and its first three at the values."""

    @staticmethod
    def forward(ctx: Any, data: Tensor, channels: Channels, derivatives: Any) -> Tensor:
        ctx.problem_data = _flatten_points(data), get_term_array(channels)
        ctx.f = [_flatten_points(f) for f in derivatives(Jet(data, channels).value.contiguous())]
        y = data.new_empty(data.shape)
        _apply_chain_rule(*ctx.problem_data, *ctx.f[:3], _flatten_points(y))
        return y

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None, None]:
        reject_second_order()
        dx = cotangent.new_empty(cotangent.shape)
        _apply_chain_rule_backward(
            *ctx.problem_data, *ctx.f[1:], _flatten_points(cotangent), _flatten_points(dx)
        )
        return dx, None, None


class Affine(torch.autograd.Function):
    """`Linear` through NumPy, whose small products are two or three times as fast as torch's."""

    @staticmethod
    def forward(ctx: Any, data: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
        ctx.x, ctx.matrix = to_numpy(data.flatten(1, 2)), to_numpy(matrix)
        y = data.new_empty((*data.shape[:3], matrix.shape[2]))
        np.matmul(ctx.x, ctx.matrix, out=y.flatten(1, 2).numpy())
        if bias is not None:
            y[:, :, 0] += bias.unsqueeze(1)
        return y

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        reject_second_order()
        by_x, by_matrix, by_bias = ctx.needs_input_grad
        dy = to_numpy(cotangent.flatten(1, 2))
        shape = (*cotangent.shape[:3], ctx.x.shape[2])
        return (
            torch.from_numpy((dy @ ctx.matrix.mT.copy()).reshape(shape)) if by_x else None,
            torch.from_numpy(ctx.x.mT @ dy) if by_matrix else None,
            cotangent[:, :, 0].sum(1) if by_bias else None,
        )
