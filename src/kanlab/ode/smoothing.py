"""The prior on a network's weights, chosen from the data by marginal likelihood.

The penalty is smoothing * (the data's mean curvature) * |roughness @ w|^2 + sum(shrinkage w^2).
Smoothing limits an edge's curvature. Shrinkage removes unnecessary edges, which would degrade
extrapolation.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

MAX_SMOOTHING = 1e5
_SMOOTHING_CANDIDATES = MAX_SMOOTHING * 10.0 ** np.arange(0, -19.1, -0.25)
_MAX_GROWTH = 30  # Per step. The linearisation is invalid for a larger change of either.
# A gamma hyperprior on each shrinkage, as added degrees of freedom. It removes the edges that the
# data barely support, and hardly affects the others.
_HYPERPRIOR_FREEDOM = 4
_MIN_DEVIANCE_GAIN = 4  # The deviance by which any smoothing must improve on `MAX_SMOOTHING`.


class Prior(NamedTuple):
    smoothing: float
    shrinkage: np.ndarray
    degrees_of_freedom: float = 0
    """The effective degrees of freedom."""


def estimate_prior(
    gram: np.ndarray,
    roughness: np.ndarray,
    weights: np.ndarray,
    prior: Prior,
    groups: Sequence[int],
) -> Prior:
    """`gram` is [r J]^T [r J], for rows r of unit variance. `groups` are the edges' sizes."""
    size, unit, pivot = len(weights), np.trace(gram[1:, 1:]) / len(weights), min(prior.smoothing, 1)
    roughness_penalty, ridge = pivot * roughness.T @ roughness, np.repeat(prior.shrinkage, groups)
    choices = _SMOOTHING_CANDIDATES[_MAX_GROWTH * prior.smoothing >= _SMOOTHING_CANDIDATES]
    # One basis diagonalises both matrices, so each candidate smoothing costs O(size).
    both = (gram[1:, 1:] + np.diag(ridge)) / unit + roughness_penalty + 1e-12 * np.eye(size)
    shares, basis = linalg.eigh(roughness_penalty, both, check_finite=False)
    shares = np.where(np.arange(size) < size - len(roughness), 0, shares.clip(0, 1))
    stiffness = choices[:, None] / pivot * shares
    curvatures = (1 - shares).clip(min=1e-14) + stiffness
    # Relative to the current weights, to avoid cancellation.
    current, slope = basis.T @ both @ weights, basis.T @ (gram[1:, 0] + ridge * weights) / unit
    squared_error = unit * (
        stiffness * current**2 - (slope + stiffness * current) ** 2 / curvatures
    ).sum(1)
    deviance = squared_error + np.log(curvatures).sum(1) - len(roughness) * np.log(choices)
    best = np.argmin(deviance + _MIN_DEVIANCE_GAIN * (choices < MAX_SMOOTHING))
    # MacKay's update: an edge's shrinkage is its degrees of freedom over its squared norm.
    used_freedom = ((basis / curvatures[best]) @ basis.T * gram[1:, 1:]).sum(1) / unit
    starts = np.cumsum([0, *groups[:-1]])
    freedom = np.add.reduceat(used_freedom, starts) + _HYPERPRIOR_FREEDOM
    expected = freedom / (np.add.reduceat(weights**2, starts) + 1e-300)
    shrinkage = expected.clip(prior.shrinkage / 3, prior.shrinkage * _MAX_GROWTH).clip(1, 1e9)
    return Prior(float(choices[best]), shrinkage, float(used_freedom.sum()))
