"""Measured values, on a grid or scattered, as the knots and coefficients of a cubic spline."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.interpolate import CubicSpline, RBFInterpolator
from scipy.spatial import KDTree

_MIN_GRID_FRACTION = 0.45  # Of a grid's nodes that have data. A ball fills 52% of its box.
_MAX_GLOBAL_POINTS = 3000  # Above this, each value is interpolated from its neighbours.
_NODES_PER_SPACING = {2: 5, 3: 2.5}  # In the grid on which scattered data are resampled.
_MAX_NODES = 150_000
_MAX_EXTRAPOLATION = 0.05  # Of the range of scattered data.


class Grid(NamedTuple):
    axes: list[np.ndarray]
    values: np.ndarray
    """NaN at nodes that are far from the data."""
    missing_points: np.ndarray
    """The nodes [n, d] that the data lack, if they lie on this grid."""


def _interpolate_scattered(points: np.ndarray, values: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """NaN at nodes that are farther from the data than their local spacing explains."""
    tree, rank = KDTree(points), min(4 * points.shape[1], len(points) - 1)
    distances, nearest = tree.query(nodes)
    is_near = distances < 2 * tree.query(points, [1 + rank])[0][nearest, 0]
    neighbours = None if len(points) <= _MAX_GLOBAL_POINTS else 20 * points.shape[1]
    result = np.full(len(nodes), np.nan)
    result[is_near] = RBFInterpolator(points, values, neighbours, kernel="cubic")(nodes[is_near])
    return result


def _list_nodes(axes: list[np.ndarray]) -> np.ndarray:
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))


def arrange_on_grid(points: np.ndarray, values: np.ndarray, is_isotropic: bool) -> Grid:
    """Distinct points [n, d]. `is_isotropic` states that all coordinates have the same unit."""
    axes, indices = map(
        list, zip(*(np.unique(x, return_inverse=True) for x in points.T), strict=True)
    )
    shape, dimension = tuple(map(len, axes)), len(axes)
    if len(points) >= _MIN_GRID_FRACTION * math.prod(shape):
        grid = np.full(shape, np.nan)
        grid[*indices] = values
        is_missing = np.isnan(grid)
        if is_missing.any():
            grid[is_missing] = _interpolate_scattered(
                np.transpose(indices), values, np.argwhere(is_missing)
            )
        return Grid(axes, grid, _list_nodes(axes)[is_missing.ravel()])
    low, size = points.min(0), np.ptp(points, axis=0)
    unit = np.full(dimension, size.max()) if is_isotropic else size
    spacing = unit * ((size / unit).prod() / len(points)) ** (1 / dimension)
    margin = np.minimum(2 * spacing, _MAX_EXTRAPOLATION * size)
    density = min(_NODES_PER_SPACING[dimension], (_MAX_NODES / len(points)) ** (1 / dimension))
    counts = np.ceil(max(density, 1.5) * size / spacing).clip(min=8).astype(int)
    axes = list(map(np.linspace, low - margin, low + size + margin, counts, strict=True))
    grid = _interpolate_scattered((points - low) / unit, values, (_list_nodes(axes) - low) / unit)
    return Grid(axes, grid.reshape(counts), np.empty((0, dimension)))


def _limit_slopes(slopes: np.ndarray, steps: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Hyman's filter, which removes overshoots, except where the data are evenly curved."""
    secants = np.pad(np.diff(values, axis=0) / steps, [(1, 1), (0, 0)], "edge")
    before, after = secants[:-1], secants[1:]
    limits = 3 * np.where(before * after > 0, np.minimum(abs(before), abs(after)), 0)
    limited = np.sign(after) * (np.sign(after) * slopes).clip(0, limits)
    curvatures = np.pad((after - before)[1:-1] / (steps[:-1] + steps[1:]), [(2, 2), (0, 0)], "edge")
    nearby = np.array([curvatures[:-2], curvatures[1:-1], curvatures[2:]]) * np.sign(
        curvatures[1:-1]
    )
    return np.where(4 * nearby.min(0) > nearby.max(0), slopes, limited)


def fit_spline(grid: Grid) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """The cubic spline through the values, as a Hermite interpolant with double knots."""
    is_missing = np.isnan(grid.values)
    nearest = ndimage.distance_transform_edt(
        is_missing, return_distances=False, return_indices=True
    )
    coefficients = grid.values[*nearest]
    for axis, x in enumerate(grid.axes):
        lines = coefficients.swapaxes(0, axis)
        values, steps = lines.reshape(len(x), -1), np.diff(x)[:, None]
        slopes = CubicSpline(x, values)(x, 1)
        slopes = _limit_slopes(slopes, steps, values) if len(x) > 2 else slopes
        padded = np.pad(steps, [(1, 1), (0, 0)])
        # Two control points for each node. At an end, the outer one is the node's value.
        pairs = np.stack([values - padded[:-1] * slopes / 3, values + padded[1:] * slopes / 3], 1)
        coefficients = pairs.reshape(-1, *lines.shape[1:]).swapaxes(0, axis)
        is_missing = is_missing.repeat(2, axis)
    knots = tuple(np.pad(x.repeat(2), 2, "edge") for x in grid.axes)
    return knots, np.ascontiguousarray(np.where(is_missing, np.nan, coefficients))
