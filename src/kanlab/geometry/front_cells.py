"""A traced front as simplices: points in 1-D, segments in 2-D and triangles in 3-D."""

from itertools import pairwise, product

import numpy as np

from kanlab.geometry.interface import OrientedPoints, connect_points
from kanlab.geometry.level_set import LevelSetGrid


def _join_segments(front: OrientedPoints, grid: LevelSetGrid) -> tuple[np.ndarray, np.ndarray]:
    parts, segments, start = connect_points(front.points, grid.spacing), [np.empty((0, 2), int)], 0
    for part in parts:
        is_closed = len(part) > 2 and np.linalg.norm((part[0] - part[-1]) / grid.spacing) < 2.5
        indices = start + np.arange(len(part) + is_closed) % len(part)
        segments.append(np.column_stack([indices[:-1], indices[1:]]))
        start += len(part)
    return np.vstack([front.points[:0], *parts]), np.vstack(segments)


def _triangulate(front: OrientedPoints, grid: LevelSetGrid) -> np.ndarray:
    """In each cell of the grid, the points on its edges form a polygon."""
    positions = (front.points - grid.nodes[0]) / grid.spacing + 1
    offsets = np.array(list(product((-1e-9, 1e-9), repeat=3)))
    cells = np.floor(positions[:, None] + offsets).astype(int)
    keys = np.ravel_multi_index(cells.T, np.add(grid.shape, 1), mode="clip").T
    keys, members = np.unique([keys.ravel(), np.arange(len(keys)).repeat(len(offsets))], axis=1)
    triangles = []
    for polygon in np.split(members, np.flatnonzero(np.diff(keys)) + 1):
        if len(polygon) > 2:
            radii = front.points[polygon] - front.points[polygon].mean(0)
            normal = front.normals[polygon].sum(0)
            sines = np.cross(radii[0], radii) @ normal / np.linalg.norm(normal)
            first, *others = polygon[np.argsort(np.atan2(sines, radii @ radii[0]))]
            triangles += [(first, *pair) for pair in pairwise(others)]
    return np.reshape(triangles, (-1, 3)).astype(int)


def create_front_cells(front: OrientedPoints, grid: LevelSetGrid) -> tuple[np.ndarray, np.ndarray]:
    """Points [n, d], and their indices [cells, d]. `front` was traced on `grid`."""
    if len(grid.domain) == 2:
        return _join_segments(front, grid)
    is_surface = len(grid.domain) == 3
    return front.points, _triangulate(front, grid) if is_surface else np.arange(len(front.points))[
        :, None
    ]
