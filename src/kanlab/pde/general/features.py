"""Narrow features in the data of general equations, in any dimension."""

from dataclasses import replace

import numpy as np

from kanlab.expressions.derivatives import substitute_solution
from kanlab.expressions.graph import ZERO, to_expression, variable
from kanlab.geometry.coordinates import Coordinates
from kanlab.geometry.domain import Domain, Face
from kanlab.geometry.features import Feature, ScaledFormula, find_features, list_face_formulas
from kanlab.pde.complementarity import SIDES
from kanlab.pde.general.equations import GeneralEquations

_CELLS = {1: 256, 2: 64, 3: 24}  # Along each axis, by the number of a formula's coordinates.
_LINE_COUNT, _SLICE_COUNT = 8, 3


def _list_formulas(equations: GeneralEquations) -> list[ScaledFormula]:
    is_derived = equations.divergence_form is not None or equations.front_value is not None
    key = "source" if is_derived else "equation"
    operator = equations.operator
    terms = [substitute_solution(equations.equation, ZERO), operator.reaction, *operator.drift]
    terms += [10 * row[k] for k, row in enumerate(equations.diffusion)]
    formulas = [ScaledFormula(key, equations.freeze(term)) for term in terms]
    formulas += [
        ScaledFormula(SIDES[side], psi, side=side) for side, psi in equations.obstacles.items()
    ]
    if equations.initial is not None:
        formulas.append(
            ScaledFormula("initial", equations.initial, Face(len(equations.domain.space), 0))
        )
    fluxes = {face: equations.freeze(flux) for face, flux in equations.flux.items()}
    return formulas + list_face_formulas(equations.boundary, fluxes, 1, 1)


def _search_subspace(
    domain: Domain,
    formula: ScaledFormula,
    origin: np.ndarray,
    directions: np.ndarray,
    threshold: float,
) -> list[Feature]:
    """Among the points origin + s . directions, for s in a unit cube."""
    coordinates = Coordinates.create(f"<{k}>" for k in range(len(directions)))
    substitution = {
        name: sum(
            (variable(s) * float(step) for s, step in zip(coordinates.names, column, strict=True)),
            to_expression(start),
        )
        for name, start, column in zip(domain.names, origin, directions.T, strict=True)
    }
    restricted = replace(formula, formula=formula.formula.substitute(substitution), face=None)
    cube, cells = (
        Domain(coordinates, ((0, 1),) * len(directions)),
        [_CELLS[len(directions)]] * len(directions),
    )
    features = find_features(cube, [restricted], cells, threshold)
    return [feature._replace(point=origin + feature.point @ directions) for feature in features]


def find_general_features(equations: GeneralEquations, threshold: float) -> list[Feature]:
    """A formula of more than three coordinates is searched on slices and along lines."""
    domain, features = equations.domain, []
    samples = equations.points[: 2 * _LINE_COUNT]
    for formula in _list_formulas(equations):
        axes = [k for k, name in enumerate(domain.names) if name in formula.formula.variables]
        subspaces = []
        for origin in samples[: _SLICE_COUNT if len(axes) > 3 else bool(axes)].copy():
            origin[axes[:3]] = domain.low[axes[:3]]
            subspaces.append((origin, np.diag(domain.size)[axes[:3]]))
        for start, direction in zip(
            samples,
            np.random.default_rng(0).normal(size=(_LINE_COUNT, len(domain)))
            if len(axes) > 3
            else (),
            strict=False,
        ):
            ends = np.sort((np.array([domain.low, domain.high]) - start) / direction, 0)
            first, last = ends[0].max(), ends[1].min()
            subspaces.append((start + first * direction, (last - first) * direction[None]))
        for origin, directions in subspaces:
            for feature in _search_subspace(domain, formula, origin, directions, threshold):
                if face := formula.face:
                    feature.point[face.axis] = domain.bounds[face.axis][face.side]
                # With fewer coordinates than space has, it can meet the region elsewhere.
                if domain.is_in_region(feature.point) or not {*range(len(domain.space))} <= {*axes}:
                    features.append(feature)
    return features
