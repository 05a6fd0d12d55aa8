"""The three-stage Radau IIA collocation step, linearised (Hairer and Wanner, section IV.5).

It is implicit, L-stable and of order 5. Its stage values are unknowns of the fit, like the nodes,
so no step is ever solved on its own and a poor model cannot overflow.
"""

import math
from typing import Any

import numpy as np

from kanlab.support.compiled import kernel

Array = Any

_ROOT = math.sqrt(6)
STAGE_COUNT = 3
STAGE_FRACTIONS = np.array([(4 - _ROOT) / 10, (4 + _ROOT) / 10, 1])
_TABLEAU = np.array(
    [
        [(88 - 7 * _ROOT) / 360, (296 - 169 * _ROOT) / 1800, (3 * _ROOT - 2) / 225],
        [(296 + 169 * _ROOT) / 1800, (88 + 7 * _ROOT) / 360, (-2 - 3 * _ROOT) / 225],
        [(16 - _ROOT) / 36, (16 + _ROOT) / 36, 1 / 9],
    ]
)


@kernel
def _solve_steps(
    steps: Array, states: Array, rates: Array, jacobians: Array, matrix: Array, out: Array
) -> None:
    size = states.shape[2]
    order, width = out.shape[1:]
    for n in range(len(steps)):
        right = out[n]
        for s in range(STAGE_COUNT):
            for i in range(size):
                row = s * size + i
                right[row, order + i] = 1.0
                if steps[n]:
                    right[row, -1] = states[n - 1, -1, i] - states[n, s, i]
                for r in range(STAGE_COUNT):
                    factor = steps[n] * _TABLEAU[s, r]
                    right[row, r * size + i] = factor
                    right[row, -1] += factor * rates[n, r, i]
                    for j in range(size):
                        matrix[row, r * size + j] = -factor * jacobians[n, r, i, j]
                matrix[row, row] += 1.0
        for column in range(order):  # Gauss-Jordan elimination with partial pivoting.
            pivot = column
            for row in range(column + 1, order):
                if abs(matrix[row, column]) > abs(matrix[pivot, column]):
                    pivot = row
            scale = 1 / matrix[pivot, column]
            for k in range(column, order):
                value, matrix[pivot, k] = matrix[pivot, k], matrix[column, k]
                matrix[column, k] = value * scale
            for k in range(width):
                value, right[pivot, k] = right[pivot, k], right[column, k]
                right[column, k] = value * scale
            for row in range(order):
                factor = matrix[row, column]
                if row != column and factor != 0:
                    for k in range(column + 1, order):
                        matrix[row, k] -= factor * matrix[column, k]
                    for k in range(width):
                        right[row, k] -= factor * right[column, k]


def linearize_steps(
    steps: np.ndarray, states: np.ndarray, rates: np.ndarray, jacobians: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Newton's correction to each step's stage values, as an affine function.

    Args:
        steps: The step sizes [n]. A step of size 0 begins a segment.
        states: The stage values [n, 3, d]. Each step starts from the last one of the step before.
        rates: The rates there, [n, 3, d].
        jacobians: Their derivatives by the states, [n, 3, d, d].

    Returns:
        The correction's derivatives by the rates [n, 3d, 3d] and by the starting state [n, 3d, d],
        and its constant part [n, 3d].
    """
    size = states.shape[2]
    order = STAGE_COUNT * size
    out = np.zeros((len(steps), order, order + size + 1))
    _solve_steps(steps, states, rates, jacobians, np.empty((order, order)), out)
    return out[..., :order], out[..., order:-1], out[..., -1]
