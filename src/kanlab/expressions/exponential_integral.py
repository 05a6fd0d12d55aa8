"""The exponential integral Ei in elementary operations, since torch has none."""

from typing import Any

import numpy as np

_SERIES_RANGE = -3, 40
_SERIES_TERMS, _FRACTION_TERMS = 130, 40


def compute_expi(xp: Any, x: Any) -> Any:
    """By its power series near 0, and its continued fraction elsewhere (DLMF 6.6.1 and 6.9.1)."""
    is_near = (_SERIES_RANGE[0] < x) & (x < _SERIES_RANGE[1])
    near, far = xp.where(is_near, x, 1), xp.where(is_near, -10, x)
    series = fraction = xp.zeros_like(x)
    for k in range(_SERIES_TERMS, 0, -1):
        series = near / k * (1 / k + series)
    for k in range(_FRACTION_TERMS, 0, -1):
        fraction = k * k / (2 * k + 1 - far - fraction)
    series = series + np.euler_gamma + xp.log(abs(near))
    return xp.where(is_near, series, -xp.exp(far) / (1 - far - fraction))
