"""B-spline bases on [-1, 1], held as one polynomial for each cell between knots."""

from functools import cache
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from kanlab.models.dense import activate
from kanlab.numerics.jet import Jet

Extrapolation = Literal["extend", "constant", "zero"]


def _multiply_by_linear(
    polynomial: np.ndarray, constant: np.ndarray, slope: np.ndarray
) -> np.ndarray:
    """(constant + slope t) * polynomial, whose last axis has a spare highest power."""
    return constant[..., None] * polynomial + slope[..., None] * np.roll(polynomial, 1, -1)


def tabulate_basis(knots: np.ndarray, order: int, outside: Extrapolation) -> np.ndarray:
    """The non-zero basis functions in each cell: [..., cells, powers, functions].

    Cell c holds the z that have c knots at or below them, and its polynomials are in z minus the
    last of those knots (the first knot, in cell 0).
    """
    count = knots.shape[-1]
    grid, cells = count - 2 * order - 1, np.arange(count + 1)
    origin = knots[..., np.maximum(cells - 1, 0), None]
    piece = cells - 1 if outside == "zero" else np.clip(cells - 1, order, order + grid - 1)
    first = np.clip(cells - order - 1, 0, grid - 1)
    index = first[:, None] + np.arange(2 * order + 2)
    near = knots[..., index]
    table = np.zeros((*near.shape[:-1], 2 * order + 1, order + 1))
    table[..., 0] = index[:, :-1] == piece[:, None]
    for k in range(1, order + 1):  # Cox-de Boor, on polynomials
        inverse_span = 1 / (near[..., k:] - near[..., :-k])
        ramp = _multiply_by_linear(table, (origin - near[..., :-k]) * inverse_span, inverse_span)
        table = ramp[..., :-1, :] + (table - ramp)[..., 1:, :]
    if outside == "constant":
        end = knots[..., [order, order + grid]][..., (cells > order).astype(int), None]
        end_values = (table * (end - origin)[..., None] ** np.arange(order + 1)).sum(-1)
        is_outside = piece != cells - 1
        table[..., is_outside, :, :] = 0
        table[..., 0][..., is_outside, :] = end_values[..., is_outside, :]
    return np.ascontiguousarray(table.swapaxes(-1, -2))


@cache
def _tabulate_uniform_basis(
    grid: int, order: int, outside: Extrapolation
) -> tuple[np.ndarray, np.ndarray]:
    knots = (np.arange(-order, grid + order + 1) * 2 / grid - 1)[None, None]
    return knots, tabulate_basis(knots, order, outside)


class Basis(nn.Module):
    """grid + order B-splines of z = x, or of z = tanh(x) if `tanh`.

    Outside [-1, 1] the end pieces `extend`, stay `constant`, or decay to `zero` over `order` more
    cells. The knots are uniform and shared, unless `knot_shape` = (seeds, inputs) separates them.
    """

    knots: Tensor
    table: Tensor

    def __init__(
        self,
        grid: int,
        order: int,
        tanh: bool = False,
        outside: Extrapolation = "extend",
        knot_shape: tuple[int, int] | None = None,
    ) -> None:
        super().__init__()
        self.grid, self.order, self.tanh, self.outside = grid, order, tanh, outside
        self.uniform = knot_shape is None
        for name, values in zip(
            ("knots", "table"), _tabulate_uniform_basis(grid, order, outside), strict=True
        ):
            values = np.broadcast_to(values, (*(knot_shape or (1, 1)), *values.shape[2:]))
            self.register_buffer(name, torch.tensor(values), persistent=not self.uniform)

    def __len__(self) -> int:
        return self.grid + self.order

    def set_knots(self, knots: Tensor) -> None:
        """Set the knots [seeds, inputs, grid + 2 order + 1]."""
        self.knots.copy_(knots)
        table = tabulate_basis(self.knots.double().cpu().numpy(), self.order, self.outside)
        self.table.copy_(torch.from_numpy(table))

    def evaluate(self, z: Tensor, derivatives: int = 0) -> list[Tensor]:
        """All basis functions and their derivatives at z [seeds, points, inputs], on a new axis."""
        seeds, _, inputs = z.shape
        knots = self.knots.expand(seeds, inputs, -1).contiguous()
        cell = torch.searchsorted(knots, z.detach().mT.contiguous(), right=True)
        t = (z - knots.gather(2, (cell - 1).clamp(min=0)).mT).unsqueeze(-1)
        s, i = (torch.arange(count, device=z.device) for count in (seeds, inputs))
        table = self.table.expand(seeds, inputs, -1, -1, -1)[s[:, None, None], i, cell.mT]
        first = (cell.mT - self.order - 1).clamp(0, self.grid - 1)
        index = first.unsqueeze(-1) + torch.arange(self.order + 1, device=z.device)
        powers, result = list(table.unbind(-2)), []
        for _ in range(derivatives + 1):
            local = torch.zeros_like(table[..., 0, :])
            for coefficient in reversed(powers):
                local = local * t + coefficient
            result.append(z.new_zeros((*z.shape, len(self))).scatter(-1, index, local))
            powers = [power * coefficient for power, coefficient in enumerate(powers)][1:]
        return result

    def forward(self, x: Jet) -> Jet:
        """The portable path: every basis function of every input, as features of a jet."""
        x = activate("tanh", x) if self.tanh else x
        if not x.channels.first:
            return Jet.constant(self.evaluate(x.value)[0].flatten(2))
        repeated = Jet(x.data.repeat_interleave(len(self), -1), x.channels)
        return repeated.chain(*(part.flatten(2) for part in self.evaluate(x.value, 2)))
