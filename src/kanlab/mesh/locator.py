"""Point location in a curved mesh, in torch operations that can be exported and differentiated."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from kanlab.mesh.element import MESH_TYPES, get_element
from kanlab.numerics.jet import IS_TRACING

_MAX_STEPS, _TRACED_STEPS = 1000, 48  # From cell to cell.
_EXTRAPOLATION_STEPS = 3
_NEWTON_STEPS = 3
_ROUNDING = 1e-9  # Of a barycentric coordinate.
_KEY_BITS, _CHUNK_BITS = 60, 10


def find_neighbours(points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The cell behind the facet opposite each vertex, or -1: [cells, d + 1]."""
    dimension = points.shape[1]
    mesh = MESH_TYPES[dimension](*map(np.ascontiguousarray, (points.T, cells.T)), sort_t=False)
    first, second = mesh.f2t[:, mesh.t2f[get_element(dimension).facet_order].T]
    return np.where(first == np.arange(len(cells))[:, None], second, first).astype(int)


def _update_where(
    mask: Tensor, old: Tensor, function: Callable[..., Tensor], *arguments: Tensor
) -> Tensor:
    """`function` may be applied to the other rows too, as a traced graph must do."""
    if IS_TRACING.get():
        return function(*arguments)
    return old.index_put((mask,), function(*(argument[mask] for argument in arguments)))


class Locator:
    """Walks from a cell that is near on the Z-order curve, through a triangulation of the box.

    Args:
        cells: All cells of the box, which is convex, so that nothing blocks a walk.
        is_inside: A mask of those cells. Results are indices among the cells inside.
        bulges: The displacement of the middle of each edge of each cell inside.
    """

    def __init__(
        self, points: np.ndarray, cells: np.ndarray, is_inside: np.ndarray, bulges: np.ndarray,
        neighbours: np.ndarray | None = None,
    ) -> None:  # fmt: skip
        self.arrays = {"points": points, "cells": cells, "is_inside": is_inside, "bulges": bulges}
        self.dimension, vertices = points.shape[1], points[cells]
        neighbours = find_neighbours(points, cells) if neighbours is None else neighbours
        inner_neighbours = np.where(is_inside[neighbours], neighbours, -1)
        centres, owners = vertices.mean(1), np.arange(len(cells))
        if not is_inside.all():  # A point outside is extrapolated from a cell nearby.
            nearest = KDTree(centres[is_inside]).query(centres[~is_inside])[1]
            adjacent = inner_neighbours[~is_inside].max(1)
            owners[~is_inside] = np.where(
                adjacent >= 0, adjacent, np.flatnonzero(is_inside)[nearest]
            )
        self._neighbours, self._inner_neighbours = map(
            torch.from_numpy, (neighbours, inner_neighbours)
        )
        self._owners = torch.from_numpy(owners)
        self._indices = torch.from_numpy(is_inside.cumsum() - 1)
        self._origins = torch.from_numpy(vertices[:, 0].copy())
        self._inverses = torch.linalg.inv_ex(torch.from_numpy(vertices[:, 1:] - vertices[:, :1]))[0]
        self._bulges = torch.from_numpy(bulges)
        self._is_curved = torch.from_numpy(bulges.any((1, 2)))
        self._ends = torch.eye(self.dimension + 1, dtype=torch.float64)[
            get_element(self.dimension).edges.T
        ]
        """One-hot: [2, edges, d + 1]."""
        self._low, self._size = torch.tensor(points.min(0)), torch.tensor(np.ptp(points, axis=0))
        bits = np.arange(2**_CHUNK_BITS)[:, None] >> np.arange(_CHUNK_BITS) & 1
        self._spread_bits = torch.from_numpy(bits @ (1 << self.dimension * np.arange(_CHUNK_BITS)))
        self._keys, self._order = self._compute_keys(torch.from_numpy(centres)).sort()

    def _compute_keys(self, points: Tensor) -> Tensor:
        """The coordinates' bits, interleaved."""
        bit_count = _KEY_BITS // self.dimension
        fractions = ((points - self._low) / self._size).nan_to_num().clamp(0, 1 - 1e-15)
        integers = (fractions * 2.0**bit_count).long()
        spread = sum(
            self._spread_bits[integers // 2**k % 2**_CHUNK_BITS] * 2 ** (k * self.dimension)
            for k in range(0, bit_count, _CHUNK_BITS)
        )
        return (spread * 2 ** torch.arange(self.dimension)).sum(1)

    def _compute_straight(self, cells: Tensor, points: Tensor) -> Tensor:
        """Barycentric coordinates [n, d + 1] in the cells without their bulges."""
        local = ((points - self._origins[cells]).unsqueeze(2) * self._inverses[cells]).sum(1)
        return torch.cat([1 - local.sum(1, keepdim=True), local], 1)

    def _step(self, cells: Tensor, barycentric: Tensor, neighbours: Tensor) -> Tensor:
        """Cross the facet behind which the point lies farthest, if there is one."""
        options = neighbours[cells]
        depths, facets = torch.where(options >= 0, barycentric, 0).min(1, keepdim=True)
        return torch.where(depths[:, 0] < -_ROUNDING, options.gather(1, facets)[:, 0], cells)

    def _walk(self, cells: Tensor, points: Tensor, neighbours: Tensor, max_steps: int) -> Tensor:
        def step(cells: Tensor, points: Tensor) -> Tensor:
            return self._step(cells, self._compute_straight(cells, points), neighbours)

        if IS_TRACING.get():
            for _ in range(min(max_steps, _TRACED_STEPS)):
                cells = step(cells, points)
            return cells
        rows, cells = torch.arange(len(cells)), cells.clone()
        for _ in range(max_steps):
            previous = cells[rows]
            cells[rows] = following = step(previous, points[rows])
            if not len(rows := rows[following != previous]):
                break
        return cells

    def _invert_bulges(self, cells: Tensor, straight: Tensor) -> Tensor:
        """Newton's method for barycentric + (bulges in barycentric coordinates) = straight."""
        local = 4 * self._bulges[self._indices[cells]] @ self._inverses[cells]
        shifts, barycentric = torch.cat([-local.sum(2, keepdim=True), local], 2), straight
        first_ends, second_ends = self._ends
        for _ in range(_NEWTON_STEPS):
            first, second = (
                (barycentric @ ends.T).unsqueeze(2) for ends in (first_ends, second_ends)
            )
            errors = barycentric + (first * second * shifts).sum(1) - straight
            jacobians = torch.eye(self.dimension + 1) + shifts.mT @ (
                first * second_ends + second * first_ends
            )
            steps = torch.linalg.solve_ex(jacobians, errors.unsqueeze(2))[0][..., 0]
            barycentric = barycentric - steps.nan_to_num().clamp(-1, 1)
        return barycentric

    def _compute_barycentric(self, cells: Tensor, points: Tensor) -> Tensor:
        straight = self._compute_straight(cells, points)
        return _update_where(
            self._is_curved[self._indices[cells]], straight, self._invert_bulges, cells, straight
        )

    def locate(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """For points [n, d] in float64: the cell [n], and its Bernstein basis there, [n, nodes]."""
        fixed = points.detach()
        keys = self._compute_keys(fixed)
        after = torch.searchsorted(self._keys, keys).clamp(1, len(self._keys) - 1)
        is_before = self._keys[after - 1] ^ keys < self._keys[after] ^ keys
        cells = self._walk(
            self._order[after - is_before.long()], fixed, self._neighbours, _MAX_STEPS
        )
        cells = self._walk(self._owners[cells], fixed, self._inner_neighbours, _EXTRAPOLATION_STEPS)
        cells = self._step(cells, self._compute_barycentric(cells, fixed), self._inner_neighbours)
        barycentric = self._compute_barycentric(cells, points)
        first, second = (barycentric @ ends.T for ends in self._ends)
        return self._indices[cells], torch.cat([barycentric**2, 2 * first * second], 1)

    def find_cells(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`locate` for NumPy arrays."""
        cells, basis = self.locate(torch.tensor(points))
        return cells.numpy(), basis.numpy()
