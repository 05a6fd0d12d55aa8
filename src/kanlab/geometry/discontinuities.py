"""The surfaces on which formulas have a jump or a kink, found from their switching functions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from kanlab.expressions.graph import Expr, apply, find_switching_functions
from kanlab.geometry.crossings import sample_crossings
from kanlab.geometry.domain import Domain, create_grid
from kanlab.numerics.jet import evaluate_formulas

MAX_KINKS = 16
_SEARCH_NODES = 20_000


def find_crossing_edges(positive: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Flat indices of both ends of the grid's edges along an axis on which `positive` changes."""
    starts = np.ravel_multi_index(np.nonzero(np.diff(positive, axis=axis)), positive.shape)
    return starts, starts + int(np.prod(positive.shape[axis + 1 :]))


def bisect_level(domain: Domain, level: Expr, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The point [n, d] at which `level` changes sign on each segment from `start` to `end`."""
    side = domain.coordinates.evaluate(level, start) > 0
    for _ in range(52):
        middle = (start + end) / 2
        is_same_side = ((domain.coordinates.evaluate(level, middle) > 0) == side)[:, None]
        start, end = np.where(is_same_side, middle, start), np.where(is_same_side, end, middle)
    return start


@dataclass(frozen=True, eq=False)
class Discontinuity:
    """The surface level = 0, with points on it and unit normals towards level > 0."""

    domain: Domain
    level: Expr
    points: np.ndarray
    normals: np.ndarray

    def get_side_points(self) -> tuple[np.ndarray, np.ndarray]:
        """The points, offset slightly to the negative and to the positive side."""
        step = 1e-11 * np.abs(self.domain.bounds).max() * self.normals
        return self.points - step, self.points + step

    def compute_jump(self, formula: Expr) -> np.ndarray:
        negative_side, positive_side = (
            self.domain.coordinates.evaluate(formula, side) for side in self.get_side_points()
        )
        return positive_side - negative_side

    def compute_slope_jump(self, formula: Expr) -> np.ndarray:
        """The jump in the normal derivative at each point: negative on a ridge."""
        negative_side, positive_side = (
            self.domain.coordinates.evaluate_gradient(formula, side)
            for side in self.get_side_points()
        )
        return ((positive_side - negative_side) * self.normals).sum(1)

    def select(self, mask: np.ndarray) -> Discontinuity:
        return Discontinuity(self.domain, self.level, self.points[mask], self.normals[mask])

    def derive_kink_input(self) -> Expr:
        """|level|, scaled to [-1, 1]: an input that lets a smooth network represent the kink."""
        size = np.nanmax(
            np.abs(
                self.domain.coordinates.evaluate(self.level, self.domain.sample_fixed_points(4096))
            )
        )
        return apply("abs", self.level) * (2 / size) - 1


def _remove_root(level: Expr) -> Expr:
    """sqrt(a) - c as a - c^2, which has the same zeros and no cone at a = 0."""
    if level.op == "sub":
        root, constant = sorted(level.args, key=lambda arg: arg.op == "constant")
        if root.op == "sqrt" and constant.value > 0:
            return root.args[0] - constant.value**2
    return level


def find_discontinuities(domain: Domain, formulas: Iterable[Expr]) -> list[Discontinuity]:
    """The distinct discontinuities of `formulas` that intersect the domain."""
    # The nodes avoid faces and round numbers, on which discontinuities often lie.
    axes = [
        axis[:-1] + 0.4871 * np.diff(axis)
        for axis in domain.create_axes(domain.count_cells(_SEARCH_NODES))
    ]
    nodes = create_grid(axes)
    flat = nodes.reshape(-1, len(domain))
    discontinuities, seen = [], set()
    for level in map(_remove_root, find_switching_functions(formulas)):
        positive = domain.coordinates.evaluate(level, nodes) > 0
        pattern = (positive ^ positive.flat[0]).tobytes()
        if positive.all() or not positive.any() or pattern in seen:
            continue
        seen.add(pattern)
        starts, ends = np.hstack(
            [find_crossing_edges(positive, axis) for axis in range(len(domain))]
        )
        points = bisect_level(domain, level, flat[starts], flat[ends])
        discontinuities += _create_discontinuity(domain, level, points)
    return discontinuities


def sample_discontinuities(domain: Domain, formulas: Iterable[Expr]) -> list[Discontinuity]:
    """As `find_discontinuities`, from scattered points, so that it serves any dimension."""
    nodes, discontinuities, seen = torch.from_numpy(domain.sample_fixed_points(4096)), [], set()
    for level in map(_remove_root, find_switching_functions(formulas)):
        is_positive = partial(_is_positive, domain, level)
        if (pattern := (is_positive(nodes) ^ is_positive(nodes[:1])).numpy().tobytes()) not in seen:
            seen.add(pattern)
            points = sample_crossings(is_positive, nodes, 1024).numpy()
            discontinuities += _create_discontinuity(domain, level, points)
    return discontinuities


def _is_positive(domain: Domain, level: Expr, points: Tensor) -> Tensor:
    return evaluate_formulas([level], domain.names, points)[..., 0] > 0


def _create_discontinuity(domain: Domain, level: Expr, points: np.ndarray) -> list[Discontinuity]:
    """From those of the `points` that are inside the region and have a normal, if there are any."""
    normals = domain.coordinates.evaluate_gradient(level, points)
    length = np.linalg.norm(normals, axis=1)
    steps = 1e-9 * domain.size * normals / length[:, None].clip(min=1e-300)
    is_inside = domain.is_in_region(points + steps) & domain.is_in_region(points - steps)
    if not (is_usable := np.isfinite(length) & (length > 0) & is_inside).any():
        return []
    normals = normals[is_usable] / length[is_usable, None]
    return [Discontinuity(domain, level, points[is_usable], normals)]


def select_jumps(
    discontinuities: Sequence[Discontinuity], formulas: Sequence[Expr]
) -> list[Discontinuity]:
    """The discontinuities across which one of the dimensionless `formulas` jumps."""
    return [
        discontinuity
        for discontinuity in discontinuities
        if any((abs(discontinuity.compute_jump(f)) > 1e-6).any() for f in formulas)
    ]
