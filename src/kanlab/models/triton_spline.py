"""The Triton kernels behind torch's autograd, with the interface of `fused_spline`."""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor
from triton import next_power_of_2

from kanlab.models.backends import triton_kernels as kernels
from kanlab.models.bspline import Basis
from kanlab.models.fusing import reject_second_order
from kanlab.numerics.jet import Channels, Jet

_TILE_SIZE = 2048  # Numbers in a program's largest array.
_SLOT_COUNT = 128  # Partial sums of the gradient by the weights.


@cache
def _get_terms(channels: Channels, device: torch.device) -> Tensor:
    return torch.tensor([*channels.terms, (0, 0, 0)], dtype=torch.int32, device=device)


def prepare_arguments(
    x: Jet, basis: Basis, output_count: int
) -> tuple[tuple[Tensor, ...], dict[str, Any]]:
    """The arrays that every kernel starts with, and its constants."""
    z = (x.value.tanh() if basis.tanh else x.value).contiguous()
    lanes = {
        f"{name}_lanes": next_power_of_2(count)
        for name, count in (
            ("output", output_count),
            ("channel", len(x.channels)),
            ("span", basis.order + 1),
        )
    }
    row_size = lanes["output_lanes"] * max(lanes["channel_lanes"], lanes["span_lanes"])
    constants = lanes | {
        "point_lanes": min(_SLOT_COUNT, max(1, _TILE_SIZE // row_size)),
        "input_count": z.shape[2],
        "output_count": output_count,
        "channel_count": len(x.channels),
        "term_count": len(x.channels.terms),
        "knot_count": basis.knots.shape[2],
        "span": basis.order + 1,
        "is_uniform": basis.uniform,
        "has_tanh": basis.tanh,
    }
    return (
        x.data.contiguous(),
        z,
        basis.knots,
        basis.table,
        _get_terms(x.channels, z.device),
    ), constants


def _run_backward(
    arguments: Any, weights: Tensor, cotangent: Tensor, dx: Tensor | None, out: Tensor | None
) -> None:
    (arrays, constants), (seed_count, point_count) = arguments, cotangent.shape[:2]
    slot_count = point_count if out is None else out.shape[1]
    grid = math.ceil(slot_count / constants["point_lanes"]), seed_count, constants["input_count"]
    strides = (0, 0) if out is None else out.stride()[:2]
    flags = dx is not None, out is not None
    kernels.backward[grid](
        *arrays,
        weights,
        cotangent.contiguous(),
        dx,
        out,
        point_count,
        *strides,
        *flags,
        **constants,
    )


class _Spline(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, data: Tensor, weights: Tensor, channels: Channels, basis: Basis
    ) -> Tensor:
        arrays, constants = ctx.arguments = prepare_arguments(
            Jet(data, channels), basis, weights.shape[2]
        )
        ctx.weights, y = weights.contiguous(), data.new_empty((*data.shape[:3], weights.shape[2]))
        grid = math.ceil(data.shape[1] / constants["point_lanes"]), len(data)
        kernels.forward[grid](*arrays, ctx.weights, y, data.shape[1], **constants)
        return y

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        reject_second_order()
        (by_x, by_weights, *_), weights = ctx.needs_input_grad, ctx.weights
        dx = torch.empty_like(ctx.arguments[0][0]) if by_x else None
        sums = (
            weights.new_zeros((len(weights), _SLOT_COUNT, *weights.shape[1:]))
            if by_weights
            else None
        )
        _run_backward(ctx.arguments, weights, cotangent, dx, sums)
        return dx, None if sums is None else sums.sum(1), None, None


def apply_spline(x: Jet, weights: Tensor, basis: Basis) -> Jet:
    return Jet(_Spline.apply(x.data, weights, x.channels, basis), x.channels)


def add_jacobian(x: Jet, cotangent: Tensor, basis: Basis, out: Tensor) -> None:
    """The last three axes of `out` must be contiguous."""
    _run_backward(prepare_arguments(x, basis, out.shape[3]), out, cotangent, None, out)
