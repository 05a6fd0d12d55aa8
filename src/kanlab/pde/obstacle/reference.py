"""An obstacle problem's finite element solution to a given accuracy, with error estimates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from kanlab.geometry.features import Feature, find_features
from kanlab.geometry.level_set import LevelSetGrid
from kanlab.pde.field import Field
from kanlab.pde.front_reference import DiscreteFront, FrontReference, describe_fronts
from kanlab.pde.obstacle.discrete_contact import DiscreteContact
from kanlab.pde.obstacle.equations import ObstacleEquations
from kanlab.pde.reference import (
    Monitor,
    ReferenceSolverError,
    compute_deviation,
    get_error_scale,
)
lazy from kanlab.pde.obstacle.refinement import Level, solve_first_level

NETWORK_CELLS = {1: 64, 2: 24**2, 3: 10**3}
"""By dimension, a grid that is about as fine as a network's collocation points."""
_FINE_CELLS = {1: 4096, 2: 128**2, 3: 24**3}  # A second grid, which shows lower features.
_INITIAL_CELLS = {1: 48, 2: 14**2, 3: 6**3}
MAX_CELLS = {1: 20_000, 2: 300_000, 3: 500_000}
_SAMPLE_COUNT = 30_000
_MAX_FEATURE_ERROR = 10  # Times the accuracy. A lower pin only adds to the uncertainty.
_MAX_FRONT_REFINEMENT = 16  # If cells this much smaller do not help, the error lies elsewhere.
_FRONT_SIZE = {1: 1, 2: 4, 3: 7}  # Of the cells on a front, over the front's accuracy.


@dataclass(frozen=True, kw_only=True)
class ObstacleReference(FrontReference):
    weak_forces: np.ndarray
    """For each obstacle, the force below which contact is degenerate."""


def find_narrow_features(
    equations: ObstacleEquations, cell_count: int, threshold: float
) -> list[Feature]:
    """The features that a grid of about `cell_count` cells can miss."""
    cells = equations.domain.count_cells(cell_count)
    return find_features(equations.domain, equations.list_scaled_formulas(), cells, threshold)


def _describe_feature(data: ObstacleEquations, features: Sequence[Feature]) -> str:
    points = (
        feature._replace(point=data.scaling.unscale_points(feature.point)) for feature in features
    )
    return next((feature.describe(data.domain) for feature in points), "")


def estimate_front_uncertainty(
    contact: DiscreteContact,
    mask: np.ndarray,
    fine: DiscreteFront,
    coarse: DiscreteFront,
    changes: np.ndarray,
) -> tuple[float, np.ndarray | None]:
    """The uncertainty of the `fine` front, and a point if degenerate contact there dominates it."""
    # A front that only the coarser mesh has encloses less than a cell.
    uncertainty = float(coarse.sizes.max(initial=0))
    if len(fine.sizes):  # The error is first order, so it is about half of the coarser front's.
        shifts = fine.samples.measure_distance(coarse.samples.points, float(fine.sizes.max()))
        uncertainty = max(
            np.minimum(shifts, coarse.sizes).max(initial=0) / 2, fine.sizes.max() / 10
        )
    # A degenerate front converges slowly: at order 0.4 if the gap grows as the sixth power.
    ambiguity, point = contact.measure_ambiguity(mask, fine.samples, changes)
    if ambiguity > max(2 * fine.sizes.max(initial=0), uncertainty):
        return 4 * ambiguity, point
    return float(uncertainty), None


def _create_reference(
    data: ObstacleEquations, coarse: Level, fine: Level, error: float
) -> ObstacleReference:
    scaling, centres = data.scaling, fine.mesh.nodes.mean(1)
    changes = abs(fine.evaluate(centres) - coarse.evaluate(centres))
    masks = [contact.find_contact_cells(error) for contact in fine.contacts]
    fronts, uncertainties = [], []
    for contact, mask, coarse_contact in zip(fine.contacts, masks, coarse.contacts, strict=True):
        fronts.append(front := contact.trace_front(mask, fine.evaluate))
        coarse_front = coarse_contact.trace_front(
            coarse_contact.find_contact_cells(4 * error), coarse.evaluate
        )
        uncertainties.append(
            estimate_front_uncertainty(contact, mask, front, coarse_front, changes)
        )
    points, weights = fine.mesh.sample_points(_SAMPLE_COUNT)
    values = scaling.unscale_values(fine.evaluate(points))
    pairs = zip(fine.contacts, masks, strict=True)
    return ObstacleReference(
        points=scaling.unscale_points(points),
        values=values,
        weights=weights,
        uncertainty=scaling.height * error,
        error_scale=get_error_scale(compute_deviation(values, weights), scaling.height),
        centres=scaling.unscale_points(centres),
        masks=np.array(masks),
        weak_forces=np.array([c.get_weak_force(mask) / data.force_scale for c, mask in pairs]),
        **describe_fronts(scaling, data.domain, fronts, uncertainties),
    )


@np.errstate(all="ignore")
def solve_adaptively(
    data: ObstacleEquations,
    accuracy: float,
    front_accuracy: float = math.inf,
    monitor: Monitor | None = None,
    *,
    base: Field | None = None,
    cell_count: int | None = None,
    max_refinements: int = 60,
) -> tuple[ObstacleReference, Level]:
    """Refine until both accuracies are met and the data are resolved, or up to the largest mesh.

    Args:
        accuracy: Of u, relative to its standard deviation.
        front_accuracy: Relative to the domain's longest side.
        base: A network for the dimensionless u, to which the elements are added.
        cell_count: The boxes of the first grid.
        max_refinements: At least 2.
    """
    equations, dimension, side = data.rescaled, len(data.domain), data.rescaled.domain.size.max()
    narrow = find_narrow_features(equations, NETWORK_CELLS[dimension], accuracy / 10)
    features = narrow + find_narrow_features(equations, _FINE_CELLS[dimension], accuracy / 10)
    front_size = _FRONT_SIZE[dimension] * front_accuracy * side
    front_size = min(front_size, 2 * LevelSetGrid(equations.domain).cell)
    min_front_size = front_size / _MAX_FRONT_REFINEMENT
    monitor, reference, early_stop = monitor or Monitor(), None, ""
    coarse = level = solve_first_level(
        equations, base, cell_count or _INITIAL_CELLS[dimension], monitor
    )
    error, missed = _assess_level(level, features, accuracy)
    for _ in range(max_refinements):
        # Once u is accurate, only a degenerate front gains from finer cells elsewhere.
        is_front_only = reference is not None and not reference.degenerate_front
        front_size = max(front_size / 2 ** (is_front_only * 2 / dimension), min_front_size)
        counts = level.count_front_bisections(front_size)
        if not (is_front_only := is_front_only and bool(counts.any())):
            counts = np.maximum(counts, level.count_bisections(features, accuracy))
        if 1.2 * (2**counts).sum() > MAX_CELLS[dimension] and len(level.changes) > 1:
            break
        try:
            coarse, level, reference = level, level.refine(counts, monitor), None
        except ReferenceSolverError as failure:
            if len(level.changes) < 2:
                raise
            early_stop = str(failure)
            break
        if is_front_only and level.changes[-1] <= error:
            level.changes.pop()  # It is no evidence of the error elsewhere.
        error, missed = _assess_level(level, features, accuracy)
        if error <= accuracy * level.scale and not missed:
            reference = _create_reference(data, coarse, level, error)
            if reference.front_uncertainty <= front_accuracy * data.domain.size.max():
                break
    return replace(
        reference or _create_reference(data, coarse, level, error),
        early_stop=early_stop,
        unresolved_feature=_describe_feature(data, missed),
        narrow_feature=_describe_feature(data, _select_acting(narrow, level, accuracy)),
    ), level


def _assess_level(
    level: Level, features: Sequence[Feature], accuracy: float
) -> tuple[float, list[Feature]]:
    """The error, and the features that are missed."""
    errors = level.measure_features(features)[1]
    is_missed = errors > _MAX_FEATURE_ERROR * accuracy * level.scale
    error = level.estimate_error() + errors[~is_missed].max(initial=0) / 10
    return error, list(compress(features, is_missed))


def _select_acting(features: Sequence[Feature], level: Level, accuracy: float) -> list[Feature]:
    """An obstacle's feature acts only if it reaches u."""
    points = np.reshape([feature.point for feature in features], (-1, len(level.mesh.domain)))
    return [
        feature
        for feature, u in zip(features, level.evaluate(points), strict=True)
        if feature.scaled_formula.side
        * (u - level.problem.evaluate(feature.scaled_formula.formula, feature.point))
        < accuracy
    ]
