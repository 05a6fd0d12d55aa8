"""An interface that is the graph of a function over the other coordinates: x = s(y)."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from kanlab.geometry.coordinates import Function
from kanlab.geometry.domain import Domain, create_grid
from kanlab.geometry.interface import Interface, OrientedPoints

_SAMPLE_CELLS = 256


def map_below_graph[T: (np.ndarray, Tensor)](domain: Domain, points: T, thickness: T) -> T:
    """Map points [..., d] of `domain` to the region between its first face and a graph.

    `thickness` [...] is that region's extent along the first axis. The points change in place.
    """
    low, size = domain.low[0], domain.size[0]
    points[..., 0] = low + (points[..., 0] - low) * (thickness / size)
    return points


@dataclass(frozen=True)
class GraphInterface(Interface):
    """It encloses the points whose first coordinate is at most `position` of the others."""

    domain: Domain
    position: Function
    """From points [n, d - 1] to the first coordinate [n]."""

    def classify_points(self, points: np.ndarray) -> np.ndarray:
        return points[:, 0] <= self.position(points[:, 1:])

    def sample_oriented_points(self) -> OrientedPoints:
        axes = self.domain.create_axes([_SAMPLE_CELLS] * len(self.domain))
        nodes = create_grid([axes[0][:1], *axes[1:]])[0]
        points = nodes.reshape(-1, len(axes))
        points[:, 0] = self.position(points[:, 1:])
        normals = np.ones_like(points)
        for axis, values in enumerate(axes[1:]):
            slopes = np.gradient(nodes[..., 0], values, axis=axis, edge_order=2)
            normals[:, 1 + axis] = -slopes.ravel()
        return OrientedPoints(points, normals / np.linalg.norm(normals, axis=1, keepdims=True))
