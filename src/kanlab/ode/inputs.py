"""Measured inputs as piecewise polynomials of time."""

from collections.abc import Sequence
from enum import StrEnum

import numpy as np
from scipy.interpolate import PPoly, make_interp_spline

_MAX_DEGREE = 5


class Interpolation(StrEnum):
    """The values are stored in results."""

    HOLD = "hold"
    LINEAR = "linear"
    CUBIC = "cubic"
    QUINTIC = "quintic"

    @property
    def degree(self) -> int:
        return {"hold": 0, "linear": 1, "cubic": 3, "quintic": _MAX_DEGREE}[self]


def interpolate_inputs(
    times: np.ndarray, inputs: np.ndarray, interpolations: Sequence[Interpolation]
) -> PPoly:
    """A function from times [...] to [..., inputs], with one piece between consecutive `times`.

    `inputs` is [len(times), inputs]. NaN marks a missing value; each column needs one number.
    """
    coefficients = np.zeros((_MAX_DEGREE + 1, len(times) - 1, len(interpolations)))
    for index, (column, interpolation) in enumerate(zip(inputs.T, interpolations, strict=True)):
        is_known = np.isfinite(column)
        known_times, values = times[is_known], column[is_known]
        starts = times[:-1].clip(known_times[0], known_times[-1])
        if not (degree := min(interpolation.degree, len(values) - 1)):
            coefficients[-1, :, index] = values[known_times.searchsorted(starts, "right") - 1]
            continue
        spline = make_interp_spline(known_times, values, degree)
        is_inside = (known_times[0] <= times[:-1]) & (times[:-1] < known_times[-1])
        for order, factorial in enumerate(np.cumprod([1, *range(1, degree + 1)])):
            derivative = spline(starts, order) * (is_inside | (order == 0))
            coefficients[-1 - order, :, index] = derivative / factorial
    return PPoly.construct_fast(coefficients, times)
