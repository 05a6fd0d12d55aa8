"""A Stefan problem's reference: raise the classical solver's degree, and estimate its errors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kanlab.expressions.graph import apply, variable, where
from kanlab.geometry.domain import Face
from kanlab.geometry.features import Feature, ScaledFormula, find_features, list_face_formulas
from kanlab.pde.reference import (
    Monitor,
    Reference,
    ReferenceSolverError,
    compute_deviation,
    estimate_discretisation_error,
    get_error_scale,
)
from kanlab.pde.stefan.equations import StefanEquations
from kanlab.pde.stefan.front_fixing import MAX_TIME_STEP, TIME_TOLERANCE, solve_with_fixed_front

_DEGREES = {1: (8, 16, 32, 64, 128), 2: (6, 10, 16, 24)}
_TIME_CELLS = 64
_MAX_SAMPLED_FEATURES = 4  # Around these many features, the samples in time are refined.


@dataclass(frozen=True, kw_only=True)
class StefanReference(Reference):
    front: np.ndarray
    """The front's position at the y and t of each point."""


def _list_formulas(equations: StefanEquations) -> list[ScaledFormula]:
    behind_front = equations.initial_front - variable(equations.domain.names[0])
    initial = where(apply("nonnegative", behind_front), equations.initial, 0)
    return [
        ScaledFormula("source", equations.source),
        ScaledFormula("initial", initial, Face(equations.space_dimension, 0)),
        ScaledFormula("initial_front", equations.initial_front, Face(equations.space_dimension, 0)),
        *list_face_formulas(equations.boundary, equations.flux, 1, 1),
    ]


def _find_features(equations: StefanEquations, degree: int, threshold: float) -> list[Feature]:
    """What the nodes of this degree, or the solver's longest time steps, could miss."""
    cells = [*[degree // 2] * equations.space_dimension, round(0.25 / MAX_TIME_STEP)]
    return find_features(equations.domain, _list_formulas(equations), cells, threshold)


def _find_unresolved_features(
    equations: StefanEquations, degree: int, threshold: float
) -> list[Feature]:
    """The features that are narrow in space. Breakpoints resolve the ones narrow in time."""
    domain, unresolved = equations.domain, []
    for scaled_formula, point, _ in _find_features(equations, degree, threshold)[:16]:
        fixed_time_formula = replace(
            scaled_formula, formula=scaled_formula.formula.substitute({domain.names[-1]: point[-1]})
        )
        for feature in find_features(
            domain, [fixed_time_formula], [degree // 2] * len(domain), threshold
        ):
            unresolved.append(feature._replace(point=np.append(feature.point[:-1], point[-1])))
    return unresolved


def _choose_times(breakpoints: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """Sample times with quadrature weights. The last time has none, and serves the front alone."""
    offsets = np.outer([-1, 1], 4.0 ** -np.arange(3, 10)).ravel()
    refined = np.add.outer(breakpoints[:_MAX_SAMPLED_FEATURES], offsets).ravel().clip(0, 1)
    edges = np.union1d(np.linspace(0, 1, _TIME_CELLS + 1), refined)
    return np.append((edges[:-1] + edges[1:]) / 2, 1), np.append(np.diff(edges), 0)


def _describe_feature(
    data: StefanEquations, features: Sequence[Feature], max_position: float
) -> str:
    """Describe the first feature with x up to the dimensionless `max_position`."""
    for feature in features:
        if (
            feature.point[0] <= max_position
            or data.domain.names[0] not in feature.scaled_formula.formula.variables
        ):
            point = data.scaling.origin + data.scaling.lengths * feature.point
            return feature._replace(point=point).describe(data.domain)
    return ""


def solve_stefan_reference(
    data: StefanEquations, accuracy: float, monitor: Monitor | None = None
) -> StefanReference:
    """Raise the degree until the data are resolved and the error is below `accuracy`.

    `accuracy` is relative to the solution's standard deviation.
    """
    equations = data.rescaled
    scaling = data.scaling
    degrees = _DEGREES[data.space_dimension]
    narrow_features = _find_features(equations, degrees[2], accuracy)
    unresolvable_features = _find_unresolved_features(equations, degrees[-1], accuracy)
    time_name = data.domain.names[-1]
    breakpoints = [
        f.point[-1] for f in narrow_features if time_name in f.scaled_formula.formula.variables
    ]
    times, durations = _choose_times(breakpoints)
    changes: list[float] = []
    front_changes: list[float] = []
    previous, early_stop = None, ""
    for degree in degrees:
        try:
            points, u, s = solve_with_fixed_front(equations, degree, times, breakpoints, monitor)
        except ReferenceSolverError as failure:
            if len(changes) < 2:
                feature = _describe_feature(data, narrow_features, 1)
                raise ReferenceSolverError(
                    "; ".join(filter(None, [str(failure), feature]))
                ) from None
            early_stop = str(failure)
            break
        if feature := _describe_feature(data, unresolvable_features, s.max()):
            raise ReferenceSolverError(f"{feature}, which falls between its nodes")
        weights = s * durations.repeat(len(s) // len(times))
        if previous is not None:
            # At a fixed x, a shift of the front by a fraction of s changes u by about that share.
            change = np.abs(u - previous[0]) + np.abs(u).mean() * np.abs(1 - previous[1] / s)
            changes.append(float(np.sqrt(np.average(change**2, weights=weights))))
            front_changes.append(float(np.abs(s - previous[1]).max()))
        previous, deviation = (u, s), compute_deviation(u, weights)
        if len(changes) > 1:
            features = _find_unresolved_features(equations, degree, accuracy)
            unresolved_feature = _describe_feature(data, features, s.max())
            if (
                estimate_discretisation_error(changes) < accuracy * deviation
                and not unresolved_feature
            ):
                break
    return StefanReference(
        points=scaling.unscale_points(points),
        values=scaling.unscale_values(u),
        weights=weights,
        uncertainty=scaling.height * (estimate_discretisation_error(changes) + TIME_TOLERANCE),
        error_scale=get_error_scale(scaling.height * deviation, scaling.height),
        front=scaling.origin[0] + scaling.lengths[0] * s,
        front_uncertainty=scaling.lengths[0]
        * (estimate_discretisation_error(front_changes) + TIME_TOLERANCE),
        unresolved_feature=unresolved_feature,
        narrow_feature=_describe_feature(data, narrow_features, s.max()),
        early_stop=early_stop,
    )
