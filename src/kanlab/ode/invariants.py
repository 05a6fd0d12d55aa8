"""Linear combinations of the states that every run conserves."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from kanlab.ode.runs import Run

_MIN_SIGNAL = 25  # A state's variance over its noise's, for it to count as changing.
_MAX_EXCESS = 2  # A conserved sum's variance over its noise's.


def _format_sum(names: Sequence[str], weights: np.ndarray) -> str:
    text = ""
    for name, weight in zip(names, weights, strict=True):
        if weight:
            factor = "" if abs(weight) == 1 else f"{abs(weight):.4g}*"
            text += f" {'-' if weight < 0 else '+'} {factor}{name}"
    return ("-" if text.startswith(" -") else "") + text[3:]


def find_conserved_sums(
    runs: Sequence[Run], names: Sequence[str], variances: np.ndarray
) -> dict[str, list[float]]:
    """Each sum's text, and its value in each run. `variances` [states] are of the noise."""
    is_used = np.any([np.isfinite(run.states).any(0) for run in runs], 0)
    parts = [run.states[np.isfinite(run.states[:, is_used]).all(1)] for run in runs]
    if not (parts := [part for part in parts if len(part) > 1]):
        return {}
    deviations = np.vstack([part - part.mean(0) for part in parts]) / np.sqrt(variances)
    indices = np.flatnonzero(is_used & (np.square(deviations).mean(0) > _MIN_SIGNAL))
    if len(indices) < 2 or len(deviations) < 10 * len(indices):
        return {}
    deviations = deviations[:, indices]
    _, singular_values, vectors = np.linalg.svd(deviations, full_matrices=False)
    null_space = vectors[singular_values**2 < _MAX_EXCESS * len(deviations)]
    if not len(null_space):
        return {}
    pivots = np.sort(linalg.qr(null_space, pivoting=True)[2][: len(null_space)])
    sums = {}
    for row in np.linalg.solve(null_space[:, pivots], null_space):
        weights = row / np.sqrt(variances[indices])
        weights[abs(row) * deviations.std(0) < 1] = 0
        weights /= weights[np.flatnonzero(weights)[0]]
        scaled = weights.round() * np.sqrt(variances[indices])
        if np.square(deviations @ scaled).mean() < _MAX_EXCESS * scaled @ scaled:
            weights = weights.round()
        text = _format_sum([names[index] for index in indices.tolist()], weights)
        sums[text] = [float(part[:, indices].mean(0) @ weights) for part in parts]
    return sums
