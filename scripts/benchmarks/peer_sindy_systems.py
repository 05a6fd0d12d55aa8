"""PySINDy on saved tables, with cubic polynomials of the states and the control inputs.

For each table it prints the equations of every setting: smoothed differences or the weak form
with one of several windows, and one of several thresholds. Then it prints the seconds it took.
"""

import json
import sys
import time
import warnings

import numpy as np
import pysindy

WINDOWS, THRESHOLDS = (None, 8, 25), (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)


def build_rows(times: np.ndarray, columns: np.ndarray, size: int, window: int | None) -> tuple:
    """The library's matrix, and the rates of the first `size` columns. `window` is in samples."""
    library = pysindy.PolynomialLibrary(3)
    if window is None:
        derivative = pysindy.SmoothedFiniteDifference()
        rates = derivative(columns[:, :size], times)
        return library.fit_transform(np.hstack([derivative.smoothed_x_, columns[:, size:]])), rates
    weak = pysindy.WeakPDELibrary(
        library, spatiotemporal_grid=times, H_xt=window * np.diff(times).mean(), K=len(times) // 2
    )
    return weak.fit_transform([columns])[0], weak.convert_u_dot_integral(columns[:, :size])


def fit_equations(times: np.ndarray, columns: np.ndarray, size: int) -> list[list[str]]:
    powers = pysindy.PolynomialLibrary(3).fit(columns).powers_
    terms = ["".join(f"*x_{k}**{n}" for k, n in enumerate(row) if n) for row in powers]
    equations = []
    for window in WINDOWS:
        matrix, rates = map(np.asarray, build_rows(times, columns, size, window))
        norms, sizes = np.linalg.norm(matrix, axis=0), np.linalg.norm(rates, axis=0)
        for threshold in THRESHOLDS:
            scaled = pysindy.STLSQ(threshold, alpha=1e-12).fit(matrix / norms, rates / sizes).coef_
            rows = (scaled * sizes[:, None] / norms).tolist()
            equations.append(
                [
                    " + ".join(f"{c}{t}" for c, t in zip(row, terms, strict=True) if c) or "0"
                    for row in rows
                ]
            )
    return equations


warnings.simplefilter("ignore")
np.random.seed(0)
tables, input_count = np.load(sys.argv[1]).values(), int(sys.argv[2])
start_time = time.perf_counter()
found = [fit_equations(t[:, 0], t[:, 1:], t.shape[1] - 1 - input_count) for t in tables]
print(json.dumps([found, (time.perf_counter() - start_time) / len(found)]))
