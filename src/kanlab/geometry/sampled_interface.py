"""An interface given by a membership test, and measurements that apply to any interface."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from kanlab.geometry.coordinates import Function
from kanlab.geometry.discontinuities import find_crossing_edges
from kanlab.geometry.domain import Domain
from kanlab.geometry.interface import Interface, OrientedPoints
from kanlab.geometry.level_set import LevelSetGrid

_BISECTIONS = 24
_MAX_SPLIT_CELLS = 2**13
_MAX_SPLIT_DEPTH = 24


def find_crossings(contains: Function, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Where each segment leaves the set. NaN unless it starts inside and ends outside."""
    is_bracketed = contains(start) & ~contains(end)
    crossings, inner, outer = np.full(start.shape, np.nan), start[is_bracketed], end[is_bracketed]
    for _ in range(_BISECTIONS if len(inner) else 0):
        middle = (inner + outer) / 2
        is_inside = contains(middle)[:, None]
        inner, outer = np.where(is_inside, middle, inner), np.where(is_inside, outer, middle)
    crossings[is_bracketed] = (inner + outer) / 2
    return crossings


def project_front(contains: Function, front: OrientedPoints, max_distance: float) -> np.ndarray:
    """The set's boundary along each of the front's normals, within `max_distance`; else NaN."""
    projected = np.full(front.points.shape, np.nan)
    # A thin set can lie within a long segment, so the short ones come first.
    for distance in max_distance / np.array([2**20, 2**10, 32, 1]):
        if not (pending := np.isnan(projected[:, 0])).any():
            break
        points, step = front.points[pending], distance * front.normals[pending]
        projected[pending] = find_crossings(contains, points - step, points + step)
    return projected


@dataclass(frozen=True)
class SampledInterface(Interface):
    contains: Function
    """From points [n, d] to Booleans [n]."""
    front: OrientedPoints

    def classify_points(self, points: np.ndarray) -> np.ndarray:
        return self.contains(points)

    def sample_oriented_points(self) -> OrientedPoints:
        return self.front

    @classmethod
    def trace(cls, grid: LevelSetGrid, contains: Function, hints: OrientedPoints) -> Self:
        """Bisect the grid's edges. `hints` locate parts that are thinner than a cell."""
        is_inside = grid.is_in_region.copy()
        is_inside[is_inside] = contains(grid.nodes[is_inside])
        mask, dimension = is_inside.reshape(grid.shape), len(grid.domain)
        edges = np.hstack([find_crossing_edges(mask, axis) for axis in range(dimension)])
        edges = edges[:, grid.is_in_region[edges].all(0)]
        inner, outer = np.where(is_inside[edges[0]], edges, edges[::-1])
        slopes = np.reshape(
            np.gradient(grid.compute_distances(mask), *grid.spacing), (dimension, -1)
        ).T
        directions = (grid.nodes[outer] - grid.nodes[inner]) / grid.cell
        normals = slopes[inner] + slopes[outer]
        normals = np.where((normals * directions).sum(1, keepdims=True) > 0.01, normals, directions)
        front = OrientedPoints(
            find_crossings(contains, grid.nodes[inner], grid.nodes[outer]),
            normals / np.linalg.norm(normals, axis=1, keepdims=True),
        )
        hints = hints.select(KDTree(front.points).query(hints.points)[0] > 2 * grid.cell)
        front = front.join(OrientedPoints(project_front(contains, hints, grid.cell), hints.normals))
        is_valid = np.isfinite(front.points[:, 0]) & grid.domain.is_in_region(front.points)
        return cls(contains, front.select(is_valid))


def _label_components(front: OrientedPoints, grid: LevelSetGrid) -> np.ndarray:
    """A fine mesh's points are thinned first, since each would have thousands of neighbours."""
    voxels = np.floor(3 * front.points / grid.cell)
    _, indices, inverse = np.unique(voxels, return_index=True, return_inverse=True, axis=0)
    tree = KDTree(front.points[indices])
    graph = tree.sparse_distance_matrix(tree, 2 * grid.cell, output_type="coo_array")
    return np.asarray(connected_components(graph)[1][inverse])


def _measure_holes(front: OrientedPoints, labels: np.ndarray) -> np.ndarray:
    """For each point, the radius of the hole that its component encloses, or else infinity."""
    radii = np.full(len(labels), np.inf)
    for indices in np.split(np.argsort(labels), np.cumsum(np.bincount(labels)))[:-1]:
        points, normals = front.select(indices)
        offsets = points - points.mean(0)
        if np.linalg.norm(normals.mean(0)) < 0.5 and np.vecdot(offsets, normals).sum() < 0:
            radii[indices] = np.linalg.norm(offsets, axis=1).max()
    return radii


def measure_interface_error(
    actual: Interface, expected: Interface, grid: LevelSetGrid
) -> tuple[float, np.ndarray]:
    """The distance between two interfaces, and the point at which it is largest.

    It is the largest distance from `expected` to a point of `actual` or to a
    misclassified point, or from a whole component of `expected` to `actual`. A hole that only one
    of the regions has counts by its radius.
    """
    front, expected_front = actual.sample_oriented_points(), expected.sample_oriented_points()
    projected = project_front(expected.classify_points, front, 2 * grid.cell)
    along_normals = np.linalg.norm(projected - front.points, axis=1)
    # An oblique normal overestimates. The samples bound that, but only to their own accuracy.
    to_samples = KDTree(expected_front.points).query(front.points)[0]
    along_normals = np.minimum(along_normals, to_samples + grid.cell / 100)
    nearest = expected_front.measure_distance(front.points, grid.cell)
    nodes = grid.nodes[grid.is_in_region]
    misclassified = nodes[actual.classify_points(nodes) != expected.classify_points(nodes)]
    depths = expected_front.measure_distance(misclassified, grid.cell)
    labels = _label_components(expected_front, grid)
    gaps = KDTree(front.points).query(expected_front.points)[0]
    smallest_gaps = np.full(len(labels), np.inf)
    np.minimum.at(smallest_gaps, labels, gaps)
    gaps = np.minimum(smallest_gaps[labels], _measure_holes(expected_front, labels))
    nearest = np.minimum(nearest, _measure_holes(front, _label_components(front, grid)))
    distances = np.hstack(
        [
            0,
            np.where(np.isnan(along_normals), nearest, along_normals),
            depths * (depths > grid.cell),  # Nearer points are measured along the normals.
            np.where(smallest_gaps[labels] > 2 * grid.cell, gaps, 0),
        ]
    )
    points = np.vstack([grid.nodes[0], front.points, misclassified, expected_front.points])
    largest = min(distances.max(), np.linalg.norm(grid.domain.size))
    return float(largest), points[distances.argmax()]


def measure_union(domain: Domain, interfaces: Sequence[Interface]) -> float:
    """The length, area or volume of the enclosed regions' union. Cut cells are subdivided."""

    def contains(points: np.ndarray) -> np.ndarray:
        is_inside = domain.is_in_region(points).copy()
        is_inside[is_inside] = np.any([f.classify_points(points[is_inside]) for f in interfaces], 0)
        return is_inside

    shape, size = np.array(LevelSetGrid(domain).shape), 0.0
    offsets = np.array(list(product((0, 1), repeat=len(domain))))
    cells = np.indices(shape.tolist()).reshape(len(domain), -1).T
    front = np.vstack([part.sample_points() for part in interfaces])
    for depth in range(_MAX_SPLIT_DEPTH):
        spacing = domain.size / shape
        keys = np.ravel_multi_index((cells[:, None] + offsets).T, shape + 1).T
        unique_keys, inverse = np.unique(keys, return_inverse=True)
        # Nodes stay inside the box, since u may equal an obstacle all along a face.
        nodes = np.transpose(np.unravel_index(unique_keys, shape + 1)).clip(0.5, shape - 0.5)
        corners = contains(domain.low + spacing * nodes)[inverse]
        front_cells = ((front - domain.low) / spacing).astype(int).clip(0, shape - 1)
        is_cut = corners.any(1) != corners.all(1)
        is_cut |= np.isin(keys[:, 0], np.ravel_multi_index(front_cells.T, shape + 1))
        size += corners[~is_cut, 0].sum() * spacing.prod()
        cells, shape = (2 * cells[is_cut, None] + offsets).reshape(-1, len(domain)), 2 * shape
        if not 0 < is_cut.sum() <= _MAX_SPLIT_CELLS or (depth > 8 and len(domain) > 1):
            break
    # One random point in each remaining cell, so that the errors cancel along a straight front.
    spacing, jitter = domain.size / shape, np.random.default_rng(0).random(cells.shape)
    return float(size + contains(domain.low + spacing * (cells + jitter)).sum() * spacing.prod())
