"""The contact sets of a trained solution and of an exact one."""

from typing import NamedTuple

import numpy as np

from kanlab.expressions.graph import Expr
from kanlab.geometry.interface import OrientedPoints
from kanlab.geometry.level_set import LevelSetGrid
from kanlab.geometry.sampled_interface import SampledInterface
from kanlab.pde.obstacle.equations import ObstacleEquations
from kanlab.pde.obstacle.method import ObstacleMethod
from kanlab.pde.obstacle.reference import ObstacleReference

# Dimensionless gaps that rule out contact: in general, and where contact is degenerate.
_MAX_GAP, _MAX_DEGENERATE_GAP = 1e-3, 1e-2


class TracedContact(NamedTuple):
    interface: SampledInterface
    is_degenerate: bool
    """Whether part of the front is the reference's, since the contact force there is near zero."""


def _estimate_rounding_error(data: ObstacleEquations) -> float:
    return 1e-13 * (data.scaling.height + abs(data.scaling.level))


def trace_contact(
    data: ObstacleEquations,
    obstacle_index: int,
    method: ObstacleMethod,
    reference: ObstacleReference | None,
) -> TracedContact:
    """The contact set of a single-seed `method` on one obstacle, in the problem's units."""
    domain, grid, predictor = data.domain, LevelSetGrid(data.domain), method.get_predictor()
    side, obstacle = list(data.obstacles.items())[obstacle_index]
    evaluate = domain.coordinates.evaluate
    own = method.mesh_solution and method.mesh_solution.samples.get_interface(obstacle_index)
    expected = reference.get_interface(obstacle_index) if reference else None

    def has_small_gap(points: np.ndarray) -> np.ndarray:
        gaps = side * (predictor.evaluate(points)[0] - evaluate(obstacle, points))
        limits = np.where(is_degenerate(points), _MAX_DEGENERATE_GAP, _MAX_GAP)
        return gaps <= limits * data.scaling.height

    def is_degenerate(points: np.ndarray) -> np.ndarray:
        threshold = reference.weak_forces[obstacle_index] if reference else 0
        return abs(evaluate(data.derive_force(side), points)) < threshold

    def contains(points: np.ndarray) -> np.ndarray:
        points = points.clip(domain.low, domain.high)
        if own:
            is_inside = own.classify_points(points)
        else:
            is_inside = predictor.evaluate(points, method.classify_contact)[0, :, obstacle_index]
        if expected is not None:
            mask = is_degenerate(points)
            is_inside[mask] = expected.classify_points(points[mask])
        if -side in data.obstacles:  # Where the obstacles coincide, u is on both.
            clearance = evaluate(obstacle - data.obstacles[-side], points)
            is_inside |= abs(clearance) <= _estimate_rounding_error(data)
        is_inside[is_inside] = has_small_gap(points[is_inside])
        return is_inside

    guide = own or expected
    hints = guide.front if guide else OrientedPoints.create_empty(len(domain))
    front = SampledInterface.trace(grid, contains, hints).front
    # A contact set without thickness, as on a ridge, has no interior point to test.
    step = 1e-3 * grid.cell * hints.normals
    if guide and (is_thin := ~guide.classify_points(hints.points - step)).any():
        is_thin &= ~contains(hints.points - 300 * step)  # Else the reference is only inexact there.
        is_thin &= hints.normals @ np.pi ** np.arange(len(domain)) > 0  # One of its two sides.
        front = front.join(hints.select(is_thin & has_small_gap(hints.points - step * 1e-6)))
    inner_points = front.points - 1e-3 * grid.cell * front.normals
    return TracedContact(SampledInterface(contains, front), bool(is_degenerate(inner_points).any()))


def trace_exact_contact(
    data: ObstacleEquations, side: int, exact: Expr, hints: OrientedPoints
) -> SampledInterface:
    """The contact set of `exact`. `hints` are points at which to search for thin parts."""
    domain, gap = data.domain, side * (exact - data.obstacles[side])
    evaluate, rounding_error = domain.coordinates.evaluate, _estimate_rounding_error(data)

    def contains(points: np.ndarray) -> np.ndarray:
        return evaluate(gap, points.clip(domain.low, domain.high)) <= rounding_error

    front = SampledInterface.trace(LevelSetGrid(domain), contains, hints).front
    step = 1e-7 * data.scaling.length * hints.normals
    is_thin = ~contains(hints.points - step) & ~contains(hints.points + step)
    is_thin &= evaluate(gap, hints.points - step / 1000) <= 1e-9 * data.scaling.height
    return SampledInterface(contains, front.join(hints.select(is_thin)))
