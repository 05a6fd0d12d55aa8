"""Faults of sensors that need no model to detect: spikes, wrapped angles and saturation."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.ndimage import median_filter

from kanlab.ode.runs import Run, estimate_noise

_PERIODS = {"2 pi": math.tau, "360": 360}
_MIN_PLATEAU = 3  # Consecutive samples.
_MAX_LISTED_LINES = 5


def describe_lines(lines: Sequence[int]) -> str:
    listed = ", ".join(map(str, sorted(lines)[:_MAX_LISTED_LINES]))
    if len(lines) > _MAX_LISTED_LINES:
        return f"lines {listed} and {len(lines) - _MAX_LISTED_LINES} more"
    return f"line{'s' * (len(lines) > 1)} {listed}"


def _find_period(series: Sequence[np.ndarray]) -> str | None:
    """The period by which all large steps jump, if it is also the range of the values."""
    values, steps = np.hstack(series), np.hstack([abs(np.diff(part)) for part in series])
    for name, period in _PERIODS.items():
        is_jump = steps > period / 2
        has_range = 0.75 * period < np.ptp(values) < 1.05 * period
        remainders = np.where(is_jump, abs(period - steps), steps)
        if has_range and is_jump.any() and remainders.max() < 0.3 * period:
            return name
    return None


def _find_spikes(values: np.ndarray, noise: float, full_range: float) -> np.ndarray:
    """A mask of the isolated values that are far from both their neighbours and the noise."""
    medians = median_filter(values, 5, mode="mirror")
    steps = abs(np.diff(values))
    local_steps = median_filter(np.append(steps, steps[-1]), 11, mode="mirror")
    limits = np.maximum(10 * local_steps + 10 * noise, 0.05 * full_range)
    limits[:2] = limits[-2:] = 20 * full_range  # A run may begin with a fast transient.
    return np.asarray(abs(values - medians) > limits)


def _find_saturation_levels(series: Sequence[np.ndarray]) -> list[float]:
    """An extreme value that repeats far more than any other, and is reached at a finite slope."""
    values, counts = np.unique(np.hstack(series), return_counts=True)
    levels = []
    for level, count in zip(values[[0, -1]], counts[[0, -1]], strict=True):
        if not level or len(values) < 10 or count < max(_MIN_PLATEAU, 3 * counts[1:-1].max()):
            continue
        distances = []
        for part in series:
            is_level = part == level
            is_edge = ~is_level & (np.convolve(is_level, [1, 1, 0, 1, 1])[2:-2] > 1)
            distances += abs(part[is_edge] - level).tolist()
        if distances and max(distances) > 1e-3 * np.ptp(values):
            levels.append(float(level))
    return levels


def clean_runs(runs: Sequence[Run], names: Sequence[str]) -> tuple[list[Run], list[str]]:
    """Unwrap angles, and mark spikes and saturated readings as missing.

    Returns the corrected copies of `runs`, and a note on each correction.
    """
    runs = [run._replace(states=run.states.copy()) for run in runs]
    notes = []
    for index, (name, noise) in enumerate(zip(names, estimate_noise(runs), strict=True)):

        def list_series(index: int = index) -> list[tuple[Run, np.ndarray, np.ndarray]]:
            rows = (np.flatnonzero(np.isfinite(run.states[:, index])) for run in runs)
            pairs = zip(runs, rows, strict=True)
            return [(run, row, run.states[row, index]) for run, row in pairs if len(row) > 1]

        if not (series := list_series()):
            continue
        filtered = np.hstack([median_filter(part, 5, mode="mirror") for *_, part in series])
        lines = []
        for run, rows, part in series:
            if len(part) > 10 and np.ptp(filtered):
                spikes = rows[_find_spikes(part, noise, np.ptp(filtered))]
                run.states[spikes, index] = np.nan
                lines += run.lines[spikes].tolist()
        if lines:
            notes.append(f"{name} has outliers on {describe_lines(lines)}, which were left out.")
        series = list_series()
        if period := _find_period([part for *_, part in series]):
            for run, rows, part in series:
                run.states[rows, index] = np.unwrap(part, period=_PERIODS[period])
            notes.append(f"{name} wraps around with a period of {period}, and was unwrapped.")
            continue
        for level in _find_saturation_levels([part for *_, part in series]):
            count = sum(int((part == level).sum()) for *_, part in series)
            for run, rows, part in series:
                run.states[rows[part == level], index] = np.nan
            notes.append(f"{name} saturates at {level:g}. Those {count} readings were left out.")
    return runs, notes
