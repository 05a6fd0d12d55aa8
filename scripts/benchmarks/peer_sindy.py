"""Weak-form PySINDy on saved runs, with the known physics taken off its target.

Its window and threshold are tuned against the truth, on seeds of their own. Prints each other
seed's coefficients, and the seconds that a seed takes.
"""

import json
import sys
import time

import numpy as np
import pysindy

TUNING, WINDOWS, THRESHOLDS = 8, (0.25, 0.5, 1, 2), (0.01, 0.03, 0.1, 0.2)

saved = np.load(sys.argv[1])
times, known, true = saved["times"], saved["known"], saved["true"]


def build_weak_rows(features: np.ndarray, window: float) -> tuple[np.ndarray, np.ndarray]:
    """features [runs, samples, candidates] are the library's values, and the third is v."""
    library = pysindy.WeakPDELibrary(
        pysindy.IdentityLibrary(), spatiotemporal_grid=times, H_xt=window, K=200
    )
    matrix = np.vstack([np.asarray(part) for part in library.fit_transform(list(features))])
    rates = np.hstack([library.convert_u_dot_integral(run)[:, 2] for run in features])
    return matrix, rates - matrix @ known


def fit_coefficients(rows: tuple[np.ndarray, np.ndarray], threshold: float) -> np.ndarray:
    return pysindy.STLSQ(threshold, alpha=1e-12).fit(*rows).coef_[0]


np.random.seed(0)
features, errors = saved["features"], {}
for window in WINDOWS:
    tuning = [build_weak_rows(seed, window) for seed in features[-TUNING:]]
    for threshold in THRESHOLDS:
        distances = [np.linalg.norm(fit_coefficients(rows, threshold) - true) for rows in tuning]
        errors[window, threshold] = np.mean(distances)
window, threshold = min(errors, key=errors.get)
start_time = time.perf_counter()
found = [
    fit_coefficients(build_weak_rows(seed, window), threshold).tolist()
    for seed in features[:-TUNING]
]
print(json.dumps([found, (time.perf_counter() - start_time) / len(found)]))
