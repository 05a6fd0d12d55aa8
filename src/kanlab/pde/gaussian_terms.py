"""Gaussians on a regular grid: a linear layer that corrects a network's smooth error."""

from collections.abc import Sequence
from functools import reduce
from operator import mul
from typing import Self

import numpy as np
import torch
from torch import Tensor
lazy from scipy.spatial import KDTree

from kanlab.core.archive import ArchiveReader, ArchiveWriter, Record
from kanlab.geometry.domain import Domain, create_grid
from kanlab.network import Layer, weight
from kanlab.numerics.jet import Jet

_WIDTH = 2  # In grid spacings. A wider Gaussian is no more accurate in float64.
_MARGIN = 2.5  # In grid spacings: centres this far outside the support are kept.
_CHUNK_SIZE = 128  # Points whose basis values fit in the cache.


class GaussianTerms(Layer):
    """One seed's sum of terms, as a function of coordinates that are scaled to [-1, 1].

    Args:
        axes: The start, the spacing and the count of the centres along each axis.
        indices: The grid nodes [terms, d] that have a term.
    """

    def __init__(self, axes: Sequence[tuple[float, float, int]], indices: np.ndarray) -> None:
        super().__init__()
        self.axes, self.indices = axes, torch.tensor(indices)
        self.coefficients = weight(torch.zeros(1, len(indices), dtype=torch.float64))

    @classmethod
    def cover_points(cls, domain: Domain, points: np.ndarray, spacing: float) -> Self:
        """Terms with zero coefficients, `spacing` apart, around points [n, d] of the domain."""
        counts = np.ceil(domain.size / spacing + 2 * _MARGIN).astype(int).tolist()
        steps = (2 * spacing / domain.size).tolist()
        axes = [(-step * (n - 1) / 2, step, n) for step, n in zip(steps, counts, strict=True)]
        indices = create_grid([np.arange(n) for n in counts]).reshape(-1, len(domain))
        centres = domain.low + domain.size / 2 + spacing * (indices - (np.array(counts) - 1) / 2)
        return cls(axes, indices[KDTree(points).query(centres)[0] < _MARGIN * spacing])

    def _compute_factors(self, x: Jet) -> list[Jet]:
        """For each axis, the Gaussians of that coordinate."""
        factors = []
        for axis, (start, step, count) in enumerate(self.axes):
            coordinate, width = x[axis : axis + 1], _WIDTH * step
            z = (coordinate.value - start - step * torch.arange(count).to(x.data)) / width
            values = (-z * z).exp()
            slopes, curvatures = -2 * z * values / width, (4 * z * z - 2) * values / width**2
            factors.append(coordinate.chain(values, slopes, curvatures))
        return factors

    def transform(self, x: Jet) -> Jet:
        """The terms are separable, so one axis is summed at a time."""
        *factors, last = self._compute_factors(x)
        grid = self.coefficients.new_zeros([count for *_, count in self.axes])
        grid = grid.index_put(tuple(self.indices.T), self.coefficients[0])
        sums = last.data @ grid.view(-1, grid.shape[-1]).T
        for factor in reversed(factors):
            rows = Jet(sums.unflatten(3, (-1, factor.data.shape[3])), x.channels)
            sums = (rows * Jet(factor.data.unsqueeze(3), x.channels)).data.sum(4)
        return Jet(sums, x.channels)

    def add_jacobian(self, x: Jet, cotangent: Tensor, out: Tensor) -> None:
        parts = (tensor.split(_CHUNK_SIZE, 1) for tensor in (x.data, cotangent, out))
        for inputs, weights, rows in zip(*parts, strict=True):
            pairs = zip(self._compute_factors(Jet(inputs, x.channels)), self.indices.T, strict=True)
            basis = reduce(mul, (Jet(f.data.index_select(3, k), x.channels) for f, k in pairs))
            rows += (weights.mT @ basis.data).squeeze(2)

    def to_record(self, archive: ArchiveWriter) -> Record:
        return {
            "axes": self.axes,
            "indices": archive.add_array("gaussians/indices", self.indices.numpy()),
            "coefficients": archive.add_array("gaussians/values", self.coefficients.numpy()),
        }

    @classmethod
    def from_record(cls, record: Record, archive: ArchiveReader) -> Self:
        terms = cls(record["axes"], archive.get_array(record["indices"]))
        terms.coefficients.copy_(torch.tensor(archive.get_array(record["coefficients"])))
        return terms
