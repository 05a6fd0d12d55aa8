"""The common interface of every representation of a free boundary."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse.csgraph import connected_components, dijkstra, minimum_spanning_tree
lazy from scipy.spatial import KDTree


class OrientedPoints(NamedTuple):
    """Points [n, d] of a front, and unit normals that point out of the enclosed region."""

    points: np.ndarray
    normals: np.ndarray

    @classmethod
    def create_empty(cls, dimension: int) -> OrientedPoints:
        return cls(*np.empty((2, 0, dimension)))

    def shift(self, shifts: np.ndarray) -> OrientedPoints:
        return OrientedPoints(self.points + shifts[:, None] * self.normals, self.normals)

    def select(self, index: np.ndarray) -> OrientedPoints:
        return OrientedPoints(self.points[index], self.normals[index])

    def join(self, other: OrientedPoints) -> OrientedPoints:
        return OrientedPoints(*map(np.vstack, zip(self, other, strict=True)))

    def measure_distance(self, points: np.ndarray, spacing: float) -> np.ndarray:
        """From `points` [n, d] to the front, whose own points are about `spacing` apart.

        The nearest point stands for a disc of that radius in its tangent plane.
        """
        if not len(self.points):
            return np.full(len(points), np.inf)
        lengths, index = KDTree(self.points).query(points)
        heights = ((points - self.points[index]) * self.normals[index]).sum(1)
        radii = np.sqrt((lengths**2 - heights**2).clip(min=0))
        return np.hypot(heights, (radii - spacing).clip(min=0))


class Interface(ABC):
    """The boundary of a region, such as a contact set or a phase, for one seed at one time."""

    @abstractmethod
    def classify_points(self, points: np.ndarray) -> np.ndarray:
        """Whether each of the points [n, d] is in the enclosed region, as Booleans [n]."""

    @abstractmethod
    def sample_oriented_points(self) -> OrientedPoints:
        """Points at the representation's own resolution, with their normals."""

    def sample_points(self) -> np.ndarray:
        """Points [m, d] of the interface."""
        return self.sample_oriented_points().points

    def compute_normals(self, points: np.ndarray) -> np.ndarray:
        """The outward unit normal [n, d] at the sample nearest to each of the points [n, d]."""
        samples = self.sample_oriented_points()
        return samples.normals[KDTree(samples.points).query(points)[1]]


def connect_points(points: np.ndarray, spacing: np.ndarray) -> list[np.ndarray]:
    """Split a front's points into connected parts. On a curve, put them in order along it.

    `spacing` is that of the grid on whose edges the points lie.
    """
    points = np.unique(points, axis=0)
    if points.shape[1] == 1 or not len(points):
        return list(points[:, None])
    tree = KDTree(points / spacing)
    graph = minimum_spanning_tree(tree.sparse_distance_matrix(tree, 2.5, output_type="coo_array"))
    count, labels = connected_components(graph, directed=False)
    parts = []
    for label in range(count):
        # The spanning tree of a curve is a path, and the farthest point from any other is an end.
        indices = np.flatnonzero(labels == label)
        end = indices[dijkstra(graph, directed=False, indices=indices[0])[indices].argmax()]
        parts.append(
            points[indices[dijkstra(graph, directed=False, indices=end)[indices].argsort()]]
        )
    return parts
