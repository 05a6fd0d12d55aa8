"""Tensor-product B-splines, as operations of the expression graph."""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
lazy from scipy import ndimage

_MARGIN = 0.02  # Of the end interval. A rounded coordinate may lie this far outside the knots.


@dataclass(frozen=True, eq=False)
class Spline:
    """A function of one argument per axis. It is NaN outside its knots.

    The end knots of an axis are repeated degree + 1 times.
    """

    knots: tuple[np.ndarray, ...]
    coefficients: np.ndarray
    _derivatives: dict[int, Spline] = field(default_factory=dict, init=False)

    def get_degree(self, axis: int) -> int:
        return len(self.knots[axis]) - self.coefficients.shape[axis] - 1

    def get_limits(self, axis: int) -> tuple[float, float]:
        knots, degree = self.knots[axis], self.get_degree(axis)
        low_step, high_step = knots[degree + 1] - knots[0], knots[-1] - knots[-degree - 2]
        return float(knots[0] - _MARGIN * low_step), float(knots[-1] + _MARGIN * high_step)

    def differentiate(self, axis: int) -> Spline:
        """The partial derivative, piece by piece."""
        if axis not in self._derivatives:
            knots, degree = list(self.knots), self.get_degree(axis)
            coefficients = 0 * self.coefficients
            if degree:
                spans = knots[axis][degree + 1 : -1] - knots[axis][1 : -degree - 1]
                factors = np.divide(degree, spans, out=np.zeros(len(spans)), where=spans > 0)
                coefficients = np.diff(self.coefficients.swapaxes(axis, -1)) * factors
                coefficients, knots[axis] = coefficients.swapaxes(axis, -1), knots[axis][1:-1]
            self._derivatives[axis] = Spline(tuple(knots), np.ascontiguousarray(coefficients))
        return self._derivatives[axis]

    def _find_first_indices(self, axis: int, knots: Any, x: Any, xp: Any) -> Any:
        """The first coefficient that is used at each x."""
        degree, count = self.get_degree(axis), self.coefficients.shape[axis]
        return (xp.searchsorted(knots, x + 0, side="right") - 1).clip(degree, count - 1) - degree

    def evaluate(self, xp: Any, *arguments: Any) -> Any:
        """At arrays of `xp`, which is numpy or torch, by the recursion of Cox and de Boor."""
        like = {"dtype": arguments[0].dtype, "device": arguments[0].device}
        start, bases, is_inside = 0, [], True
        for axis, x in enumerate(arguments):
            knots, degree = xp.asarray(self.knots[axis], **like), self.get_degree(axis)
            first = self._find_first_indices(axis, knots, x, xp)
            offsets = [x - xp.take(knots, first + k) for k in range(1, 2 * degree + 1)]
            basis = [1 + 0 * x]
            for order in range(1, degree + 1):
                pairs = zip(offsets[degree - order : degree], offsets[degree:], strict=False)
                next_basis = [0]
                for value, (left, right) in zip(basis, pairs, strict=True):
                    share = value / (left - right)
                    next_basis[-1:] = next_basis[-1] - right * share, left * share
                basis = next_basis
            stride = math.prod(self.coefficients.shape[axis + 1 :])
            low, high = self.get_limits(axis)
            start, is_inside = start + stride * first, is_inside & (low <= x) & (x <= high)
            bases.append([(stride * k, value) for k, value in enumerate(basis)])
        coefficients, total = xp.asarray(self.coefficients.ravel(), **like), 0
        for factors in product(*bases):
            shifts, values = zip(*factors, strict=True)
            total = total + math.prod(values, start=xp.take(coefficients, start + sum(shifts)))
        return xp.where(is_inside, total, math.nan)

    def _bound_coefficients(self, lows: list[np.ndarray], highs: list[np.ndarray]) -> np.ndarray:
        """[2, boxes]: the range of the coefficients in use, which contains the values."""
        first, last = (
            np.array(
                [self._find_first_indices(k, self.knots[k], x, np) for k, x in enumerate(ends)]
            )
            for ends in (lows, highs)
        )
        sizes = (last - first).max(1, initial=0) + 1 + list(map(self.get_degree, range(len(lows))))
        return _filter_extremes(self, tuple(2 ** np.ceil(np.log2(sizes)).astype(int)))[:, *first]

    def compute_bounds(self, lows: list[np.ndarray], highs: list[np.ndarray]) -> np.ndarray:
        """[2, boxes]: bounds on the finite values, which converge to them as a box shrinks."""
        hull = self._bound_coefficients(lows, highs)
        radius = sum(
            abs(self.differentiate(axis)._bound_coefficients(lows, highs)).max(0) * (high - low) / 2
            for axis, (low, high) in enumerate(zip(lows, highs, strict=True))
        )
        middle = self.evaluate(np, *np.add(lows, highs) / 2)
        return np.array([np.fmax(hull[0], middle - radius), np.fmin(hull[1], middle + radius)])


@lru_cache(16)
def _filter_extremes(spline: Spline, window: tuple[int, ...]) -> np.ndarray:
    """The least and the largest finite coefficient in the window that starts at each index."""
    origin = [-(size // 2) for size in window]
    return np.array(
        [
            sign
            * ndimage.maximum_filter(
                np.nan_to_num(sign * spline.coefficients, nan=-np.inf),
                window,
                mode="nearest",
                origin=origin,
            )
            for sign in (-1, 1)
        ]
    )
