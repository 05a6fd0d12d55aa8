"""Kernels that eliminate the states from a linearised trajectory fit, in linear time.

The nodes' corrections obey d[n] = F[n] d[n-1] + defect[n] + G[n] w[n], with process noise w, and
each measurement gives d[n, i] = mismatch[n, i] + measurement noise. Least squares over d is a
Kalman smoother, here with sequential scalar updates (Durbin and Koopman, Time Series Analysis by
State Space Methods, 6.4).

Arrays are for one seed. `is_start[n]` marks a segment's first node, whose correction has the
variance `priors`. `mismatch` is NaN where nothing is measured.
"""

import math
from typing import Any

from kanlab.support.compiled import inline, kernel

Array = Any


@inline
def _transform_covariance(f: Array, middle: Array, workspace: Array) -> None:
    """middle <- f middle f^T"""
    size = len(f)
    for i in range(size):
        for j in range(size):
            workspace[i, j] = 0.0
            for k in range(size):
                workspace[i, j] += f[i, k] * middle[k, j]
    for i in range(size):
        for j in range(i + 1):
            value = 0.0
            for k in range(size):
                value += workspace[i, k] * f[j, k]
            middle[i, j] = middle[j, i] = value


@inline
def _restore_definiteness(p: Array) -> None:
    """Undo a negative variance or a correlation above 1, which cancellation can leave."""
    for i in range(len(p)):
        p[i, i] = abs(p[i, i])
        for j in range(i):
            if p[i, j] ** 2 > p[i, i] * p[j, j]:
                p[i, j] = p[j, i] = math.copysign(math.sqrt(p[i, i] * p[j, j]), p[i, j])


@kernel
def compute_gains(
    transitions: Array, noise_maps: Array, is_start: Array, mismatch: Array, priors: Array,
    process_variances: Array, variances: Array, workspace: Array,
    predicted: Array, gain: Array, weight: Array,
) -> None:  # fmt: skip
    """Fill each node's `predicted` covariance, and each measurement's `gain` and `weight`."""
    size, p = mismatch.shape[1], workspace[0]
    for n in range(len(mismatch)):
        if not is_start[n]:
            _transform_covariance(transitions[n], p, workspace[1])
            _restore_definiteness(p)
        for i in range(size):
            for j in range(size):
                if is_start[n]:
                    p[i, j] = priors[i] if i == j else 0.0
                else:
                    for k in range(size):
                        product = noise_maps[n, i, k] * noise_maps[n, j, k]
                        p[i, j] += product * process_variances[n, k]
                predicted[n, i, j] = p[i, j]
        for i in range(size):
            is_measured = mismatch[n, i] == mismatch[n, i]
            precision = 1 / (p[i, i] + variances[n, i]) if is_measured else 0.0
            weight[n, i] = precision**0.5
            for j in range(size):
                gain[n, i, j] = p[i, j] * precision
            if precision:
                for j in range(size):
                    for k in range(size):
                        if j != i and k != i:
                            p[j, k] -= gain[n, i, j] * p[i, k]
                for j in range(size):  # The same update, in a form without cancellation.
                    p[i, j] = p[j, i] = gain[n, i, j] * variances[n, i]
                _restore_definiteness(p)


@kernel
def whiten(
    transitions: Array, is_start: Array, mismatch: Array, gain: Array, weight: Array,
    workspace: Array, columns: Array, means: Array,
) -> None:  # fmt: skip
    """Transform defects [nodes, states, k] to independent residuals of unit variance, in place.

    Column 0 is the defect itself, and also receives `mismatch`; the others are its derivatives.
    `means` receives column 0's predicted corrections.
    """
    size, count = columns.shape[1:]
    mean, previous = workspace[0], workspace[1]
    for n in range(len(mismatch)):
        for i in range(size):
            for c in range(count):
                mean[i, c] = 0.0 if is_start[n] else columns[n, i, c]
            for j in range(0 if is_start[n] else size):
                factor = transitions[n, i, j]
                for c in range(count):
                    mean[i, c] += factor * previous[j, c]
            means[n, i] = mean[i, 0]
        for i in range(size):
            row, scale = columns[n, i], weight[n, i]
            for c in range(count):
                row[c] = -mean[i, c]
            if scale:
                row[0] += mismatch[n, i]
                for j in range(size):
                    factor = gain[n, i, j]
                    for c in range(count):
                        mean[j, c] += factor * row[c]
            for c in range(count):
                row[c] *= scale
        mean, previous = previous, mean


@kernel
def smooth(
    transitions: Array, noise_maps: Array, is_start: Array, predicted: Array, gain: Array,
    weight: Array, residuals: Array, workspace: Array, means: Array, scores: Array,
) -> None:  # fmt: skip
    """Replace the predicted corrections `means` with the smoothed ones.

    `scores` [4, nodes, states] receives each smoothed disturbance over its prior variance, and the
    variance of that ratio: first for the process noise, then for the measurement noise.
    """
    size = residuals.shape[1]
    curvature, adjoint, scratch = workspace[0], workspace[2, 0], workspace[3, 0]
    for n in range(len(residuals) - 1, -1, -1):
        for i in range(size - 1, -1, -1):
            if not weight[n, i]:
                continue
            score, variance = residuals[n, i] * weight[n, i], weight[n, i] ** 2
            for j in range(size):
                score -= gain[n, i, j] * adjoint[j]
                scratch[j] = 0.0
                for k in range(size):
                    scratch[j] += curvature[j, k] * gain[n, i, k]
                variance += gain[n, i, j] * scratch[j]
            for j in range(size):
                curvature[i, j] -= scratch[j]
                curvature[j, i] -= scratch[j]
            curvature[i, i] += variance
            adjoint[i] += score
            scores[2, n, i], scores[3, n, i] = score, variance
        for i in range(size):
            scratch[i] = 0.0
            for j in range(size):
                means[n, i] += predicted[n, i, j] * adjoint[j]
                scratch[i] += transitions[n, j, i] * adjoint[j]
                scores[0, n, i] += noise_maps[n, j, i] * adjoint[j]
                for k in range(size):
                    scores[1, n, i] += noise_maps[n, j, i] * curvature[j, k] * noise_maps[n, k, i]
        _transform_covariance(transitions[n].T, curvature, workspace[1])
        for i in range(size):
            adjoint[i] = 0.0 if is_start[n] else scratch[i]
            for j in range(size if is_start[n] else 0):
                curvature[i, j] = 0.0
