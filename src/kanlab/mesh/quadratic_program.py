"""Sparse linear problems within bounds.

Each iteration is a truncated Newton step between projected Gauss-Seidel sweeps, which settle the
active set locally at little cost (Graeser and Kornhuber, Multigrid methods for obstacle problems,
2009).
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import bicgstab, cg, splu

from kanlab.support.compiled import kernel

_SWEEPS = 15
_MAX_HALVINGS = 12
_MAX_ITERATIONS = 40


@kernel
def _sweep(
    starts: Any,
    columns: Any,
    values: Any,
    diagonal: Any,
    gradient: Any,
    lower: Any,
    upper: Any,
    x: Any,
) -> None:
    for _ in range(_SWEEPS):
        for row in range(len(x)):
            slope = gradient[row]
            for k in range(starts[row], starts[row + 1]):
                slope += values[k] * x[columns[k]]
            x[row] = min(max(x[row] - slope / diagonal[row], lower[row]), upper[row])


def _solve_system(matrix: sparse.csr_array, vector: np.ndarray, is_iterative: bool) -> np.ndarray:
    if is_iterative:
        return cg(
            matrix, vector, rtol=1e-3, maxiter=2000, M=sparse.diags_array(1 / matrix.diagonal())
        )[0]
    options = {"SymmetricMode": True, "DiagPivotThresh": 0}
    return splu(matrix.T, "MMD_AT_PLUS_A", options=options).solve(vector)


def compute_bounded_step(
    hessian: sparse.csr_array,
    gradient: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    is_iterative: bool,
) -> np.ndarray:
    """An x that decreases x . (gradient + hessian x / 2) from 0, with lower <= x <= upper."""
    diagonal, x = hessian.diagonal(), np.zeros_like(gradient)
    arguments = hessian.indptr, hessian.indices, hessian.data, diagonal, gradient, lower, upper
    _sweep(*arguments, x)
    slopes = gradient + hessian @ x
    # Where contact needs no force, it is released at once, and not one layer at a time.
    target = x - slopes / diagonal
    is_free = (lower - 1e-14 < target) & (target < upper + 1e-14) & (lower < upper)
    step = np.zeros_like(x)
    if is_free.any():
        step[is_free] = _solve_system(hessian[is_free][:, is_free], -slopes[is_free], is_iterative)
    for _ in range(_MAX_HALVINGS):
        _sweep(*arguments, trial := (x + step).clip(lower, upper))
        if (trial - x) @ (slopes + hessian @ (trial - x) / 2) <= 0:
            return np.asarray(trial)
        step /= 2
    return x


def solve_complementarity(
    matrix: sparse.csr_array,
    residual: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    tolerance: float,
    is_iterative: bool,
) -> np.ndarray | None:
    """The x at which residual + matrix x vanishes, except where it presses x against a bound.

    The matrix need not be symmetric. Returns None if the active set does not settle.
    """
    diagonal, x = abs(matrix.diagonal()), np.zeros_like(residual).clip(lower, upper)
    arguments = matrix.indptr, matrix.indices, matrix.data, diagonal, residual, lower, upper

    def measure_error(x: np.ndarray) -> float:
        return float(abs((x - (residual + matrix @ x) / diagonal).clip(lower, upper) - x).max())

    for iteration in range(_MAX_ITERATIONS):
        _sweep(*arguments, swept := x.copy())
        x = swept if measure_error(swept) < measure_error(x) else x  # They diverge under drift.
        target = x - (residual + matrix @ x) / diagonal
        is_free = (lower - 1e-14 < target) & (target < upper + 1e-14) & (lower < upper)
        x = np.where(is_free, x, target.clip(lower, upper))
        block = sparse.diags_array(1 / diagonal[is_free]) @ matrix[is_free][:, is_free]
        vector = -((residual + matrix @ x) / diagonal)[is_free]
        step, failure = bicgstab(block, vector, rtol=1e-8, maxiter=2000) if is_iterative else (0, 1)
        if failure and is_free.any():
            step = splu(
                block.tocsc(), "MMD_AT_PLUS_A", 0.01, options={"SymmetricMode": True}
            ).solve(vector)
        x[is_free] += step
        if measure_error(x) <= tolerance * 4 ** (iteration // 5):
            return x.clip(lower, upper)
    return None
