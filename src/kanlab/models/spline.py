"""The KAN layer: a spline on every edge, summed at every output."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kanlab.models.bspline import Basis
from kanlab.models.fusing import can_fuse, can_use_triton
from kanlab.network import Layer, weight
from kanlab.numerics.jet import Jet
lazy from kanlab.models import fused_spline, triton_spline

_SAMPLES_PER_CELL = 12  # Quantiles of the data at which an edge is refitted.


def _select_backend(x: Jet) -> Any:
    """A module of fused kernels, or None for the portable path."""
    if can_use_triton(x):
        return triton_spline
    return fused_spline if can_fuse(x) else None


def sum_edges(x: Jet, weights: Tensor, basis: Basis) -> Jet:
    """The portable path. `weights` is [seeds, inputs, outputs, basis functions]."""
    matrix, features = weights.transpose(2, 3).flatten(1, 2), basis(x).data
    return Jet((features.flatten(1, 2) @ matrix).unflatten(1, features.shape[1:3]), x.channels)


class Spline(Layer):
    """y_o = sum over i of scale_io * spline_io(x_i). Without `scales` they are all 1.

    `coefficients` is [seeds, inputs, outputs, basis functions].
    """

    def __init__(self, basis: Basis, coefficients: Tensor, scales: Tensor | None = None) -> None:
        super().__init__()
        self.basis = basis
        self.coefficients = weight(coefficients)
        self.scales = None if scales is None else weight(scales.unsqueeze(-1))

    @property
    def scaled(self) -> Tensor:
        return self.coefficients if self.scales is None else self.coefficients * self.scales

    def transform(self, x: Jet) -> Jet:
        if backend := _select_backend(x):
            return backend.apply_spline(x, self.scaled, self.basis)
        return self.transform_with_torch(x)

    def transform_with_torch(self, x: Jet) -> Jet:
        return sum_edges(x, self.scaled, self.basis)

    def add_jacobian(self, x: Jet, cotangent: Tensor, out: Tensor) -> None:
        shape = self.coefficients.shape[1:]
        target = out[..., : shape.numel()].unflatten(-1, shape)
        edges = target if self.scales is None else torch.zeros_like(target)
        if backend := _select_backend(x):
            backend.add_jacobian(x, cotangent, self.basis, edges)
        else:
            features = self.basis(x).data.unflatten(-1, (shape[0], -1))
            edges += torch.einsum("sncib,snco->sniob", features, cotangent)
        if self.scales is not None:
            target += edges * self.scales.unsqueeze(1)
            out[..., shape.numel() :] += (edges * self.coefficients.unsqueeze(1)).sum(-1).flatten(2)

    def evaluate_edges(self, z: Tensor) -> Tensor:
        """Every edge's spline at z [points]: [seeds, points, inputs, outputs]."""
        return torch.einsum(
            "snib,siob->snio", self.basis.evaluate(self._broadcast_points(z))[0], self.scaled
        )

    def refine(self, grid: int) -> None:
        """Change to a uniform grid. It preserves the function if the old grid divides it."""
        z = self._broadcast_points(
            torch.linspace(-1, 1, 4 * (grid + self.basis.order), dtype=torch.float64)
        )
        before = self.basis.evaluate(z)[0]
        self._resize(grid)
        self._refit(before, z)

    def adapt(self, z: Tensor) -> None:
        """Move the knots to the quantiles of z [seeds, points, inputs], and refit the edges."""
        grid, order = self.basis.grid, self.basis.order
        ranks = np.linspace(0, z.shape[1] - 1, _SAMPLES_PER_CELL * grid + 1).astype(int)
        z = z.nan_to_num(0, 0, 0)  # A diverged seed must not stop its stack.
        z = z.new_tensor(np.sort(z.cpu().numpy(), 1)[:, ranks])
        before, quantiles = self.basis.evaluate(z)[0], z[:, ::_SAMPLES_PER_CELL].mT
        low, high = quantiles[..., :1] - 0.01, quantiles[..., -1:] + 0.01
        uniform_knots = low + (high - low) * torch.arange(-order, grid + order + 1).to(z) / grid
        inner = slice(order, order + grid + 1)
        uniform_knots[..., inner] = torch.lerp(quantiles, uniform_knots[..., inner], 0.02)
        self.basis.set_knots(uniform_knots)
        self._refit(before, z)

    def _broadcast_points(self, z: Tensor) -> Tensor:
        seeds, inputs = self.coefficients.shape[:2]
        return z.to(self.coefficients)[None, :, None].expand(seeds, -1, inputs)

    def _resize(self, grid: int) -> None:
        old = self.basis
        knot_shape = None if old.uniform else (old.knots.shape[0], old.knots.shape[1])
        self.basis = Basis(grid, old.order, old.tanh, old.outside, knot_shape).to(self.coefficients)

    def _refit(self, before: Tensor, z: Tensor) -> None:
        """Choose coefficients so that the edges at z are what they were in the basis `before`."""
        old, new = (
            b.double().transpose(1, 2).nan_to_num() for b in (before, self.basis.evaluate(z)[0])
        )
        change = torch.linalg.pinv(new, rtol=1e-6) @ old
        self.coefficients.data = (self.coefficients.double() @ change.mT).to(z.dtype)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        saved = state[f"{prefix}coefficients"]
        if saved.shape[-1] != len(self.basis):  # It was saved after a refinement.
            self._resize(saved.shape[-1] - self.basis.order)
            self.coefficients.data = saved.to(self.coefficients, copy=True)
        super()._load_from_state_dict(state, prefix, *rest)
