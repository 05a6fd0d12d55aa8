"""The spline kernels behind torch's autograd."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kanlab.models.backends import spline_kernels as kernels
from kanlab.models.backends.spline_basis import Inputs, locate_inputs
from kanlab.models.bspline import Basis
from kanlab.models.fusing import get_term_array, reject_second_order, to_numpy
from kanlab.numerics.jet import Channels, Jet

_BLOCK_BYTES = 64  # Two AVX2 registers for each channel keep the multiply-add units busy.
_MAX_NARROW_GRID = 24  # The polynomials of a finer grid would not fit in the cache.
_TILE_INPUTS, _MIN_TILE_ROWS = 512, 16  # A tile's workspace stays in the cache.


def _to_rows(tensor: Tensor) -> np.ndarray:
    """[seeds, points, channels, features] as [rows, channels, features]."""
    return to_numpy(tensor).reshape(-1, *tensor.shape[2:])


def prepare_inputs(x: Jet, basis: Basis) -> Inputs:
    data, span = _to_rows(x.data), basis.order + 1
    shape = (2, len(data), data.shape[2])
    numbers, indices = np.empty(shape, data.dtype), np.empty(shape, np.uint32)
    knots = basis.knots.numpy()
    locate_inputs(data, knots, basis.order, basis.uniform, basis.tanh, numbers, indices)
    return Inputs(
        data,
        numbers[0],
        numbers[1],
        indices[0],
        indices[1],
        basis.table.numpy().reshape(-1, span, span),
        basis.tanh,
        get_term_array(x.channels),
        (0,) * span,
        (0,) * len(x.channels),
        (0,) * (1 + x.channels.first),
    )


def _allocate_products(inputs: Inputs) -> np.ndarray:
    _, channel_count, width = inputs.x.shape
    tile_rows = max(_MIN_TILE_ROWS, _TILE_INPUTS // width)
    return np.zeros((tile_rows, channel_count, width), inputs.x.dtype)


def _allocate_workspace(inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
    tile_rows, channel_count, width = (products := _allocate_products(inputs)).shape
    return products, np.empty((tile_rows, width, channel_count, len(inputs.span)), products.dtype)


def _choose_block_size(inputs: Inputs, outputs: int) -> int:
    """Outputs that are computed at once. Each size is compiled apart, so there are few."""
    widest = _BLOCK_BYTES // inputs.x.itemsize
    sizes = (1, widest // 2) if len(inputs.channels) == 1 else (widest // 2,)
    return next((size for size in sizes if outputs <= size), widest)


def _pad_to_block(tensor: Tensor, block: int) -> Tensor:
    """With the last axis filled up to whole blocks. torch, unlike NumPy, aligns them in memory."""
    missing = -tensor.shape[-1] % block
    return torch.nn.functional.pad(tensor, (0, missing)) if missing else tensor.contiguous()


def compute_outputs(inputs: Inputs, x: Jet, weights: Tensor, basis: Basis) -> Tensor:
    width, outputs = weights.shape[1:3]
    block, y = _choose_block_size(inputs, outputs), x.data.new_empty((*x.data.shape[:3], outputs))
    if basis.uniform and outputs <= block and basis.grid <= _MAX_NARROW_GRID:
        pieces = y.new_zeros((width * len(inputs.table), len(inputs.span), block)).numpy()
        products = _allocate_products(inputs)
        kernels.forward_narrow(
            inputs, products, (0,) * block, to_numpy(weights), pieces, _to_rows(y)
        )
    else:
        padded = to_numpy(_pad_to_block(weights.mT, block))
        kernels.forward(inputs, *_allocate_workspace(inputs), (0,) * block, padded, _to_rows(y))
    return y


def _compute_input_gradient(inputs: Inputs, weights: Tensor, cotangent: Tensor) -> Tensor:
    tile_rows, channel_count, width = (products := _allocate_products(inputs)).shape
    span, vector_bytes = len(inputs.span), _BLOCK_BYTES * (2 if channel_count == 1 else 1)
    group = max(1, vector_bytes // (span * products.itemsize))
    shape = (tile_rows, channel_count, width + -width % group, span)
    dx = cotangent.new_empty((*cotangent.shape[:3], width))
    kernels.compute_input_gradient(
        inputs,
        products,
        np.empty(shape, products.dtype),
        np.empty_like(products),
        (0,) * group,
        (0,) * (group * span),
        to_numpy(weights),
        _to_rows(cotangent),
        _to_rows(dx),
    )
    return dx


def _compute_weight_gradient(inputs: Inputs, weights: Tensor, cotangent: Tensor) -> Tensor:
    seed_count, width, outputs, function_count = weights.shape
    dy = _pad_to_block(cotangent, block := _choose_block_size(inputs, outputs))
    dw = dy.new_zeros((seed_count, width, function_count, dy.shape[3]))
    workspace = _allocate_workspace(inputs)
    kernels.add_weight_gradient(inputs, *workspace, (0,) * block, _to_rows(dy), dw.numpy())
    return dw[..., :outputs].mT


def compute_gradients(
    inputs: Inputs, weights: Tensor, cotangent: Tensor, by_x: bool, by_weights: bool
) -> tuple[Tensor | None, Tensor | None]:
    return (
        _compute_input_gradient(inputs, weights, cotangent) if by_x else None,
        _compute_weight_gradient(inputs, weights, cotangent) if by_weights else None,
    )


class _Spline(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, data: Tensor, weights: Tensor, channels: Channels, basis: Basis
    ) -> Tensor:
        ctx.inputs, ctx.weights = prepare_inputs(x := Jet(data, channels), basis), weights
        return compute_outputs(ctx.inputs, x, weights, basis)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        reject_second_order()
        return (
            *compute_gradients(ctx.inputs, ctx.weights, cotangent, *ctx.needs_input_grad[:2]),
            None,
            None,
        )


def apply_spline(x: Jet, weights: Tensor, basis: Basis) -> Jet:
    """Sum each output's edges. `weights` is [seeds, inputs, outputs, basis functions]."""
    if not torch.is_grad_enabled():
        return Jet(compute_outputs(prepare_inputs(x, basis), x, weights, basis), x.channels)
    return Jet(_Spline.apply(x.data, weights, x.channels, basis), x.channels)


def add_jacobian(x: Jet, cotangent: Tensor, basis: Basis, out: Tensor) -> None:
    """Add each point's gradient to `out` [seeds, points, inputs, outputs, basis functions]."""
    inputs = prepare_inputs(x, basis)
    kernels.add_jacobian(inputs, *_allocate_workspace(inputs), _to_rows(cotangent), out.numpy())
