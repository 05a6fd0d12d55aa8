"""The region on which a solution is defined: a box with named faces, or a part of one."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kanlab.expressions.graph import Expr, compile_program, variable
from kanlab.geometry.coordinates import Coordinates, Role
from kanlab.geometry.sampling import Sampling, get_sobol_points, sample_unit_cube
from kanlab.numerics.jet import evaluate_formulas
from kanlab.numerics.random import RandomStreams

_BOUNDARY_MARGIN = 1e-7  # Relative to a side's length; a boundary point may have rounding error.


class Face(NamedTuple):
    axis: int
    side: int
    """0 at the lower end of the axis, 1 at the upper."""

    @property
    def outward(self) -> int:
        """The outward normal's component along `axis`."""
        return 2 * self.side - 1


type Boundary = Face | str
"""A face of the box, or the name of a condition of the region."""


def create_grid(axes: Sequence[np.ndarray]) -> np.ndarray:
    """The nodes of a tensor grid, as [*shape, d]."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1)


def _list_directions(dimension: int) -> np.ndarray:
    """Along the axes, and along the diagonals of the first three."""
    diagonals = list(product((-1, 1), repeat=min(dimension, 3))) @ np.eye(dimension)[:3]
    return np.vstack([np.eye(dimension), -np.eye(dimension), diagonals])


@dataclass(frozen=True)
class Domain:
    coordinates: Coordinates
    bounds: tuple[tuple[float, float], ...]
    """The lower and upper limit of each coordinate."""
    region: tuple[tuple[str, Expr], ...] = ()
    """Named conditions that all hold inside. Each name is that of the boundary where one fails."""

    def __len__(self) -> int:
        return len(self.coordinates)

    @property
    def names(self) -> tuple[str, ...]:
        return self.coordinates.names

    @property
    def low(self) -> np.ndarray:
        return np.array(self.bounds)[:, 0]

    @property
    def high(self) -> np.ndarray:
        return np.array(self.bounds)[:, 1]

    @property
    def size(self) -> np.ndarray:
        return self.high - self.low

    @property
    def faces(self) -> list[Face]:
        return [Face(axis, side) for axis in range(len(self)) for side in (0, 1)]

    @property
    def boundaries(self) -> list[Boundary]:
        return [*self.faces, *(name for name, _ in self.region)]

    def get_face_name(self, face: Boundary) -> str:
        """The name in a problem file, such as x_min."""
        return (
            face
            if isinstance(face, str)
            else f"{self.names[face.axis]}_{('min', 'max')[face.side]}"
        )

    def select(self, axes: Sequence[int]) -> Domain:
        """The box's projection onto these axes."""
        return Domain(self.coordinates.select(axes), tuple(self.bounds[axis] for axis in axes))

    @cached_property
    def space(self) -> Domain:
        """The spatial axes, with the region. They come first, then any time, then parameters."""
        return replace(self.select(self.coordinates.get_axes(Role.SPACE)), region=self.region)

    @property
    def has_time(self) -> bool:
        return Role.TIME in self.coordinates.roles

    @property
    def parameter_axes(self) -> list[int]:
        return self.coordinates.get_axes(Role.PARAMETER)

    def remove_coordinates(self, names: Collection[str]) -> Domain:
        """The domain at fixed values of a time or of parameters."""
        axes = [axis for axis, name in enumerate(self.names) if name not in names]
        return replace(self.select(axes), region=self.region)

    def get_limits(self) -> tuple[np.ndarray, np.ndarray]:
        """`low` and `high`, widened by the rounding error of a boundary point."""
        margin = _BOUNDARY_MARGIN * self.size
        return self.low - margin, self.high + margin

    def contains_points(self, points: Tensor) -> Tensor:
        """Whether each of the points [..., d] is inside or on the boundary, as Booleans [...]."""
        low, high = map(torch.from_numpy, self.get_limits())
        is_inside = ((low <= points) & (points <= high)).all(-1)
        if not self.region:
            return is_inside
        margins = torch.from_numpy(_BOUNDARY_MARGIN * self.size * _list_directions(len(self)))
        values = evaluate_formulas(
            [c for _, c in self.region], self.names, points.detach().unsqueeze(-2) + margins
        )
        return is_inside & (values != 0).all(-1).any(-1)

    def contains(self, points: np.ndarray) -> np.ndarray:
        """`contains_points` for NumPy arrays."""
        return self.contains_points(torch.from_numpy(np.array(points))).numpy()

    def is_in_region(self, points: np.ndarray) -> np.ndarray:
        """Whether the region's conditions hold at points [..., d]. The box is not checked."""
        values = compile_program(tuple(c for _, c in self.region), self.names)(np.asarray(points))
        return np.asarray((values != 0).all(-1))

    @cached_property
    def volume_fraction(self) -> float:
        """The part of the box that the region fills."""
        return float(
            self.is_in_region(self.low + self.size * get_sobol_points(2**16, len(self))).mean()
        )

    def _count_draws(self, count: int) -> int:
        return round((1.2 * count + 50) / self.volume_fraction) if self.region else count

    def sample_interior(
        self, streams: RandomStreams, count: int, sampling: Sampling = "sobol"
    ) -> Tensor:
        """Random points [seeds, count, d] in float64."""
        unit = sample_unit_cube(streams, self._count_draws(count), len(self), sampling)
        points = torch.from_numpy(self.low) + torch.from_numpy(self.size) * unit
        return (
            torch.tensor(np.array([self._select_inside(p, count) for p in points.numpy()]))
            if self.region
            else points
        )

    def _select_inside(self, points: np.ndarray, count: int) -> np.ndarray:
        return np.resize(points[self.is_in_region(points)], (count, len(self)))

    def sample_boundary(
        self, streams: RandomStreams, count: int, faces: Sequence[Face]
    ) -> tuple[Tensor, Tensor]:
        """`count` random points on each face of the box in turn, and their outward unit normals.

        Both are [seeds, len(faces) * count, d].
        """
        points = torch.stack([self.sample_interior(streams, count) for _ in faces], 1)
        normals = torch.zeros_like(points)
        for index, face in enumerate(faces):
            points[:, index, :, face.axis] = self.bounds[face.axis][face.side]
            normals[:, index, :, face.axis] = face.outward
        return points.flatten(1, 2), normals.flatten(1, 2)

    def sample_fixed_points(self, count: int, face: Face | None = None) -> np.ndarray:
        """Deterministic low-discrepancy points [count, d] of the interior or a face of the box."""
        points = self.low + self.size * get_sobol_points(self._count_draws(count), len(self))
        if face is None:
            return self._select_inside(points, count)
        points[:, face.axis] = self.bounds[face.axis][face.side]
        return points[:count]

    def count_cells(self, total: int) -> list[int]:
        """Cells along each axis: about `total` in all, nearly cubic, and at least 8 per axis."""
        side = (self.size.prod() / total) ** (1 / len(self))
        counts = np.clip((self.size / side).round(), 8, total / 8 ** (len(self) - 1))
        return counts.astype(int).tolist()

    def create_axes(self, cells: Sequence[int]) -> list[np.ndarray]:
        """The node coordinates of a uniform grid with `cells` along each axis."""
        return [np.linspace(*ends, n + 1) for ends, n in zip(self.bounds, cells, strict=True)]

    def derive_fraction(self, axis: int) -> Expr:
        """A coordinate, scaled to [0, 1]."""
        low, high = self.bounds[axis]
        return (variable(self.names[axis]) - low) / (high - low)

    def restrict(self, formula: Expr, face: Boundary) -> Expr:
        """On a face of the box, the formula no longer depends on that face's coordinate."""
        if isinstance(face, str):
            return formula
        return formula.substitute({self.names[face.axis]: self.bounds[face.axis][face.side]})
