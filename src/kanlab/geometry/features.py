"""Features of a formula that fall between the nodes of a grid: pins, ridges, spikes and pulses.

In each cell, the samples at the nodes predict an affine function, give or take their second
differences. Branch and bound on interval enclosures then searches for a point that contradicts
the prediction. Only a point at which the formula was evaluated counts as a feature.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from kanlab.expressions.graph import Expr
from kanlab.expressions.intervals import compute_bounds
from kanlab.geometry.domain import Domain, Face, create_grid

_MAX_DEPTH = 42  # Halvings of a cell, which take it close to the resolution of float64.
_MAX_BOXES = 4096  # The boxes with the largest bounds go on to the next depth.
_SAMPLE_FRACTION = 0.4871  # Off the centre, where a round number may sit on a comparison.


@dataclass(frozen=True)
class ScaledFormula:
    """One of a problem's formulas, scaled so that a value of 1 changes u by about 1."""

    key: str
    formula: Expr
    face: Face | None = None
    side: int = 0
    """For an obstacle, its side. An obstacle acts at any width, other data by their integral."""


class Feature(NamedTuple):
    scaled_formula: ScaledFormula
    point: np.ndarray
    deviation: float

    def describe(self, domain: Domain) -> str:
        location = domain.coordinates.describe_point(self.point)
        return f"problem.{self.scaled_formula.key} has a narrow feature at {location}"


class _Prediction(NamedTuple):
    """For each cell: value + slopes . (x - corner), to within the allowance."""

    corners: np.ndarray
    values: np.ndarray
    slopes: np.ndarray
    allowances: np.ndarray


def _predict_cells(domain: Domain, formula: Expr, cells: Sequence[int]) -> _Prediction:
    nodes, dimension = create_grid(domain.create_axes(cells)), len(domain)
    samples = domain.coordinates.evaluate(formula, nodes)

    def get_corner(offset: Sequence[int]) -> np.ndarray:
        return samples[tuple(slice(k, k + n) for k, n in zip(offset, cells, strict=True))]

    values = get_corner([0] * dimension)
    steps = np.stack(
        [get_corner(row) - values for row in np.eye(dimension, dtype=int).tolist()], -1
    )
    offsets = product((0, 1), repeat=dimension)
    allowances = np.max([abs(get_corner(k) - values - steps @ k) for k in offsets], 0)
    for axis in range(dimension):
        padding = [(1, 0) if other == axis else (0, 0) for other in range(dimension)]
        curvature = np.pad(abs(np.diff(samples, 2, axis)), padding, "edge")
        allowances += 1.5 * curvature[tuple(map(slice, cells))]
    allowances = np.nan_to_num(allowances + 1e-10 * abs(values), nan=np.inf, posinf=np.inf)
    return _Prediction(
        nodes[tuple(map(slice, cells))].reshape(-1, dimension),
        values.ravel(),
        (steps * cells / domain.size).reshape(-1, dimension),
        ndimage.maximum_filter(allowances, 5).ravel(),
    )


def _search_grid(
    domain: Domain, scaled_formula: ScaledFormula, cells: Sequence[int], threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """The point of the largest deviation in each cell that has a feature, and that deviation."""
    formula = scaled_formula.formula
    prediction = _predict_cells(domain, scaled_formula.formula, cells)
    formulas = [formula, *(formula.derivative(name) for name in domain.names)]
    children = np.array(list(product((0, 1), repeat=len(domain))))
    signs = np.array([scaled_formula.side] if scaled_formula.side else [1, -1])[:, None]
    low, width = prediction.corners, domain.size / cells
    cell_index, best_points, best = np.arange(len(low)), low.copy(), np.zeros(len(low))
    for depth in range(_MAX_DEPTH):
        corners, values, slopes, allowances = (part[cell_index] for part in prediction)
        allowances = allowances + (0 if scaled_formula.side else threshold * min(cells) * 2**depth)
        samples = [low + _SAMPLE_FRACTION * width]
        if scaled_formula.side:  # A pin of no width, such as x == 0.3, lies on a round number.
            scale = 10 ** np.ceil(-np.log10(width)).clip(0)
            samples.append(np.round(samples[0] * scale) / scale)
        for points in reversed(samples):
            difference = (
                domain.coordinates.evaluate(formula, points)
                - values
                - (slopes * (points - corners)).sum(1)
            )
            deviation = (signs * difference).max(0)
            is_better = deviation > np.maximum(allowances, best[cell_index])
            for_cell = np.flatnonzero(is_better)[deviation[is_better].argsort()]
            best[cell_index[for_cell]] = deviation[for_cell]
            best_points[cell_index[for_cell]] = points[for_cell]
        (bounds, *gradient), may_jump = compute_bounds(formulas, domain.names, low, low + width)
        middle = values + (slopes * (low + width / 2 - corners)).sum(1)
        upper = np.max([signs * (end - middle) for end in bounds], (0, 1)) + abs(slopes) @ width / 2
        # The mean value form converges quadratically, but holds only without jumps.
        slope_errors = abs(np.transpose(gradient) - slopes[:, None]).max(1)
        mean_value = deviation + slope_errors @ width * (1 - _SAMPLE_FRACTION)
        upper = np.where(may_jump, upper, np.fmin(upper, mean_value))
        undecided = np.flatnonzero(upper > np.maximum(allowances, 1.001 * best[cell_index]))
        if not len(undecided):
            break
        # An infinite bound most often comes from 0/0, so finite ones have priority.
        priority = np.nan_to_num((upper - allowances)[undecided], posinf=0)
        undecided = undecided[np.argsort(-priority)[: _MAX_BOXES // len(children)]]
        width = width / 2
        low = (low[undecided, None] + children * width).reshape(-1, len(domain))
        cell_index = cell_index[undecided].repeat(len(children))
    return best_points[best > 0], best[best > 0]


@np.errstate(all="ignore")
def find_features(
    domain: Domain, data: Sequence[ScaledFormula], cells: Sequence[int], threshold: float
) -> list[Feature]:
    """The features that a grid with `cells` along each axis can miss, the largest first.

    Except in an obstacle, a feature counts if its deviation times its width, relative to the
    box, exceeds `threshold`.
    """
    features: list[Feature] = []
    for scaled_formula in data:
        axes = [
            axis
            for axis, name in enumerate(domain.names)
            if name in scaled_formula.formula.variables
        ]
        if not axes:
            continue
        if domain.region:  # The feature must be found where it meets the region.
            axes = [
                k for k in range(len(domain)) if k != getattr(scaled_formula.face, "axis", None)
            ]
        subspace = domain.select(axes)
        # A feature on a node hides in the second differences. Two grids rarely share that node.
        for ratio in (1, 0.77):
            counts = [max(3, round(ratio * cells[axis]) | 1) for axis in axes]
            coordinates, deviations = _search_grid(subspace, scaled_formula, counts, threshold)
            points = np.tile(domain.low + domain.size / 2, (len(deviations), 1))
            points[:, axes] = coordinates
            if scaled_formula.face is not None:
                points[:, scaled_formula.face.axis] = domain.bounds[scaled_formula.face.axis][
                    scaled_formula.face.side
                ]
            is_inside = domain.contains(points)
            points, deviations = points[is_inside], deviations[is_inside]
            features += map(
                Feature, [scaled_formula] * len(points), points, deviations, strict=True
            )
    return sorted(features, key=lambda feature: -feature.deviation)


def list_face_formulas(
    boundary: Mapping[Any, Expr], flux: Mapping[Any, Expr], height: float, length: float
) -> list[ScaledFormula]:
    """The formulas on the box's faces, for a solution that varies by `height` over `length`."""
    groups = ("boundary", boundary, 1 / height), ("flux", flux, length / height)
    return [
        ScaledFormula(key, formula * factor, face)
        for key, formulas, factor in groups
        for face, formula in formulas.items()
        if isinstance(face, Face)
    ]
