"""A reference solution with fronts, each as oriented points and a mask of what it encloses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from kanlab.geometry.domain import Domain
from kanlab.geometry.interface import OrientedPoints
from kanlab.geometry.sampled_interface import SampledInterface
from kanlab.pde.reference import Reference
from kanlab.pde.scaling import Scaling


class DiscreteFront(NamedTuple):
    samples: OrientedPoints
    sizes: np.ndarray
    """Of the cells at those points."""


@dataclass(frozen=True, kw_only=True)
class FrontReference(Reference):
    centres: np.ndarray
    masks: np.ndarray
    """For each front, the `centres` that it encloses."""
    fronts: np.ndarray
    """The points and normals of all fronts: [2, m, d]."""
    front_sizes: np.ndarray
    front_indices: np.ndarray
    """For each of those points."""
    singularity: str = ""
    """An event that a smooth network resolves poorly."""

    def get_interface(self, index: int) -> SampledInterface:
        """The nearest cell classifies a point. Next to the front, its tangent plane does."""
        rows = self.front_indices == index
        front, sizes = OrientedPoints(*self.fronts[:, rows]), np.append(self.front_sizes[rows], 0)
        front_tree, cell_tree = KDTree(front.points), KDTree(self.centres)

        def contains(points: np.ndarray) -> np.ndarray:
            distances, nearest = front_tree.query(points, distance_upper_bound=2 * sizes.max())
            is_near = distances < 2 * sizes[nearest]
            near, is_inside = front.select(nearest[is_near]), np.empty(len(points), bool)
            is_inside[is_near] = np.vecdot(points[is_near] - near.points, near.normals) <= 0
            is_inside[~is_near] = self.masks[index, cell_tree.query(points[~is_near])[1]]
            return is_inside

        return SampledInterface(contains, front)


def describe_fronts(
    scaling: Scaling,
    space: Domain,
    fronts: Sequence[DiscreteFront],
    uncertainties: Sequence[tuple[float, np.ndarray | None]],
) -> dict[str, Any]:
    """The fields of a `FrontReference` that hold these dimensionless fronts."""
    points, normals = np.concatenate(
        [np.empty((2, 0, len(space))), *(f.samples for f in fronts)], 1
    )
    normals, length = normals / scaling.lengths, scaling.lengths.max()
    uncertainty, point = max(uncertainties, key=lambda item: item[0], default=(0, None))
    return {
        "fronts": np.array(
            [
                scaling.unscale_points(points),
                normals / np.linalg.norm(normals, axis=1, keepdims=True),
            ]
        ),
        "front_sizes": length * np.hstack([[], *(front.sizes for front in fronts)]),
        "front_indices": np.repeat(range(len(fronts)), [len(f.sizes) for f in fronts]),
        "front_uncertainty": length * uncertainty,
        "degenerate_front": ""
        if point is None
        else space.coordinates.describe_point(scaling.unscale_points(point)),
    }
