"""An interface as the zero level of a signed distance on a grid, negative inside."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
lazy from scipy import ndimage
lazy from scipy.spatial import KDTree

from kanlab.geometry.discontinuities import find_crossing_edges
from kanlab.geometry.domain import Domain, create_grid
from kanlab.geometry.interface import Interface, OrientedPoints
from kanlab.numerics.jet import IS_TRACING
lazy from kanlab.geometry.grid_kernel import interpolate_grid

_CELLS = {1: 512, 2: 128**2, 3: 40**3}
_BAND = 5  # Cells from the front within which the distance is kept.


class LevelSetGrid:
    """Its nodes are cell centres, since u may equal an obstacle along an entire face."""

    def __init__(self, domain: Domain, shape: Sequence[int] | None = None) -> None:
        self.domain, self.shape = domain, tuple(shape or domain.count_cells(_CELLS[len(domain)]))
        self.spacing = domain.size / self.shape
        self.cell = float(self.spacing.max())
        self.band = _BAND * self.cell
        self.max_displacement = self.cell * (3 if len(domain) == 1 else 1)
        """The limit for one update. In 1-D, cells are small and the interface cannot fold."""
        centres = [(axis[:-1] + axis[1:]) / 2 for axis in domain.create_axes(self.shape)]
        self.nodes = create_grid(centres).reshape(-1, len(domain))

    @cached_property
    def is_in_region(self) -> np.ndarray:
        """For each node."""
        return self.domain.is_in_region(self.nodes)

    def compute_distances(self, mask: np.ndarray) -> np.ndarray:
        """The signed distance to the set of nodes in `mask`, accurate to about one cell.

        Outside the region, the nearest node inside it stands for a node.
        """
        mask = mask.reshape(self.shape)
        if self.domain.region:
            is_outside = ~self.is_in_region.reshape(self.shape)
            mask = mask[*ndimage.distance_transform_edt(is_outside, self.spacing, False, True)]
        if mask.all() or not mask.any():
            return np.where(mask, -self.band, self.band)
        outside, inside = (
            ndimage.distance_transform_edt(part, self.spacing) for part in (~mask, mask)
        )
        signed = np.where(mask, self.cell / 2 - inside, outside - self.cell / 2)
        return ndimage.gaussian_filter(signed, 0.7, mode="nearest").clip(-self.band, self.band)

    def interpolate(self, distances: Tensor, points: Tensor) -> Tensor:
        """Interpolate [seeds, k, *shape] multilinearly at points [seeds, n, d]: [seeds, n, k]."""
        if points.is_cpu and not (IS_TRACING.get() or points.requires_grad):
            return interpolate_grid(distances, self.nodes[0], self.spacing, points)
        position = (points - points.new_tensor(self.nodes[0])) / points.new_tensor(self.spacing)
        last = points.new_tensor(self.shape) - 2
        corner = position.nan_to_num().floor().clamp(min=0).minimum(last)
        strides = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        first = (corner @ points.new_tensor(strides)).long().unsqueeze(1)
        first, flat = first.expand(-1, distances.shape[1], -1), distances.flatten(2)

        def interpolate_axis(axis: int, offset: int) -> Tensor:
            if axis == len(strides):
                return flat.gather(2, first + offset)
            fraction = (position[..., axis] - corner[..., axis]).unsqueeze(1)
            return torch.lerp(
                interpolate_axis(axis + 1, offset),
                interpolate_axis(axis + 1, offset + strides[axis]),
                fraction,
            )

        return interpolate_axis(0, 0).mT


@dataclass(frozen=True)
class LevelSetInterface(Interface):
    grid: LevelSetGrid
    distances: np.ndarray
    """At the grid's nodes, in the grid's shape."""

    def classify_points(self, points: np.ndarray) -> np.ndarray:
        distances = torch.from_numpy(self.distances)[None, None]
        return self.grid.interpolate(distances, torch.tensor(points)[None]).numpy()[0, :, 0] < 0

    def sample_oriented_points(self) -> OrientedPoints:
        """The zeros of the distance on the grid's edges."""
        grid, values, dimension = self.grid, self.distances.ravel(), len(self.grid.domain)
        edges = [find_crossing_edges(self.distances > 0, axis) for axis in range(dimension)]
        starts, ends = np.hstack(edges)
        fraction = (values[starts] / (values[starts] - values[ends]))[:, None]
        slopes = np.reshape(np.gradient(self.distances, *grid.spacing), (dimension, -1)).T
        points, normals = (
            (1 - fraction) * f[starts] + fraction * f[ends] for f in (grid.nodes, slopes)
        )
        lengths = np.linalg.norm(normals, axis=1, keepdims=True)
        return OrientedPoints(points, normals / (lengths + 1e-30)).select(
            grid.domain.is_in_region(points)
        )

    def displace(self, samples: OrientedPoints, displacements: np.ndarray) -> np.ndarray:
        """The distances after each of the `samples` has moved along its normal."""
        grid = self.grid
        values = np.where(self.distances > 0, grid.band, -grid.band).ravel()
        if len(samples.points):
            is_near = ndimage.minimum_filter(np.abs(self.distances), 3) < 0.8 * grid.band
            near = np.flatnonzero(is_near)
            lengths, nearest = KDTree(samples.points).query(grid.nodes[near])
            offsets = grid.nodes[near] - samples.points[nearest]
            heights = (offsets * samples.normals[nearest]).sum(1)
            # Within two cells, the distance to the tangent plane is the more accurate one.
            signed = np.where(lengths < 2 * grid.cell, heights, np.copysign(lengths, values[near]))
            values[near] = signed - displacements[nearest]
        return values.reshape(grid.shape).clip(-grid.band, grid.band)
