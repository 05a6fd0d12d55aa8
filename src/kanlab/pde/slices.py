"""A solution at fixed values of time and parameters, and its free boundary there."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from kanlab.errors import UserError
from kanlab.geometry.coordinates import Function
from kanlab.geometry.crossings import sample_crossings
from kanlab.geometry.domain import Domain
from kanlab.geometry.interface import Interface, OrientedPoints, connect_points
from kanlab.geometry.level_set import LevelSetGrid
from kanlab.geometry.sampled_interface import SampledInterface, measure_interface_error

CHECK_COUNT = 16
"""The solution is kept at the times (k / CHECK_COUNT)**2."""
FIRST_FRONT_CHECK = 4


def list_front_checks(space: Domain) -> range:
    """The k of the times at which the front is checked. Tracing it is cheap only on a line."""
    return range(FIRST_FRONT_CHECK, CHECK_COUNT + 1, 1 if len(space) == 1 else 4)


def append_coordinates(points: np.ndarray, values: Sequence[float]) -> np.ndarray:
    """Points [..., k] with the same further coordinates for all."""
    return np.concatenate([points, np.broadcast_to(values, (*points.shape[:-1], len(values)))], -1)


def select_slice(domain: Domain, coordinates: Mapping[str, float]) -> list[float]:
    """The arguments of `get_front`, checked and in the domain's order."""
    ranges = dict(list(zip(domain.names, domain.bounds, strict=True))[len(domain.space) :])
    if coordinates.keys() != ranges.keys() or not all(
        low <= coordinates[name] <= high for name, (low, high) in ranges.items()
    ):
        parts = [f"{name} from {low:g} to {high:g}" for name, (low, high) in ranges.items()]
        expected = f"one {' and one '.join(parts)}" if parts else "no coordinate"
        raise UserError(f"get_front({dict(coordinates)}): give {expected}.")
    return [coordinates[name] for name in ranges]


def trace_interface(space: Domain, contains: Function) -> SampledInterface:
    """In up to three dimensions."""
    hints = OrientedPoints.create_empty(len(space))
    return SampledInterface.trace(LevelSetGrid(space), contains, hints)


def sample_front(space: Domain, contains: Function) -> np.ndarray:
    """Scattered points [m, d] on the boundary of a set, in any dimension."""
    points = sample_crossings(
        lambda points: torch.from_numpy(contains(points.numpy())),
        torch.from_numpy(space.sample_fixed_points(8192)),
        count=1024,
        step_count=30,
    ).numpy()
    return points[space.is_in_region(points)]


def trace_components(space: Domain, contains: Function) -> list[np.ndarray]:
    """The connected parts of a set's boundary. Past three dimensions, one array holds all."""
    if len(space) > 3:
        return [points] if len(points := sample_front(space, contains)) else []
    return connect_points(
        trace_interface(space, contains).front.points, LevelSetGrid(space).spacing
    )


def measure_front_error(
    domain: Domain, actual: Sequence[Interface], expected: Sequence[Interface]
) -> tuple[float, np.ndarray]:
    """The largest error over the obstacles, and its location."""
    pairs, grid = zip(actual, expected, strict=True), LevelSetGrid(domain)
    errors = (measure_interface_error(*pair, grid) for pair in pairs)
    return max(errors, key=lambda item: item[0], default=(0, domain.low))
