"""Measured trajectories, their time scale and noise, and their division for validation."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

FOLD_COUNT = 5
_MAX_GAP_PHASE = 6  # In radians of the data's typical oscillation. A run is split at a longer gap,
_MAX_GAP_RATIO = 8  # if that is also this many times the neighbouring steps.
_MAX_RUN_SAMPLES = 2500  # A longer run is treated as several.
_MIN_SPLIT_SAMPLES = 15


class Run(NamedTuple):
    times: np.ndarray
    states: np.ndarray
    """[samples, states], NaN where nothing was measured."""
    inputs: np.ndarray
    """[samples, inputs]"""
    lines: np.ndarray
    """Each sample's line in the data file, or another number that is unique across runs."""

    def slice_samples(self, start: int, stop: int | None) -> Run:
        return Run(*(part[start:stop] for part in self))

    def interpolate_gaps(self, times: np.ndarray) -> np.ndarray:
        """The states, linearly interpolated at `times`. A state that is never measured is NaN."""
        columns = np.full((self.states.shape[1], len(times)), np.nan)
        for index, values in enumerate(self.states.T):
            if (is_measured := np.isfinite(values)).any():
                columns[index] = np.interp(times, self.times[is_measured], values[is_measured])
        return columns.T


def estimate_frequency(runs: Sequence[Run]) -> float:
    """The angular frequency of the fastest state, from how its changes grow with the lag.

    Noise adds the same at every lag, so it cancels.
    """
    step = float(np.median(np.hstack([np.diff(run.times) for run in runs])))
    uniform_runs = [
        run.interpolate_gaps(
            run.times[0] + step * np.arange(min(np.ptp(run.times) // step + 1, 5000))
        )
        for run in runs[:100]
    ]
    states = np.ma.masked_invalid(np.vstack(uniform_runs))
    growth = np.ma.zeros(states.shape[1])
    for lag in 2 ** np.arange(12):  # Dense, noisy data need a lag at which the signal dominates.
        if not (usable := [y for y in uniform_runs if len(y) > 2 * lag]):
            break
        near, far = (
            np.ma.masked_invalid(np.vstack([y[k:] - y[:-k] for y in usable]))
            for k in (lag, 2 * lag)
        )
        growth, span = ((far**2).mean(0) - (near**2).mean(0)) / (3 * states.var(0)), lag * step
        sampling_error = (near**2).mean(0) / states.var(0) / math.sqrt(len(near))
        growth = growth * (growth > 2 * sampling_error)
        if growth.max() > 0.003:
            break
    return math.sqrt(growth.max()) / span if growth.max() > 0 else 1 / np.ptp(runs[0].times)


def estimate_noise(runs: Sequence[Run], is_relative: bool = False) -> np.ndarray:
    """Each state's noise, from sixth differences, which suppress a smooth signal.

    It is a standard deviation, or if `is_relative`, its ratio to the value.
    """
    deviations = []
    for k in range(runs[0].states.shape[1]):
        measured = [
            np.column_stack([run.times, run.states[:, k]])[np.isfinite(run.states[:, k])]
            for run in runs
        ]
        windows = [sliding_window_view(rows, 7, 0)[::2] for rows in measured if len(rows) >= 7]
        if not windows:
            deviations.append(0.0)
            continue
        t, y = np.vstack(windows).swapaxes(0, 1)
        t = (t - t[:, :1]) / (t[:, -1:] - t[:, :1])
        weights = 1 / (t[:, :, None] - t[:, None] + np.eye(7)).prod(2)
        differences = (weights * y).sum(1) / np.linalg.norm(weights, axis=1)
        differences /= abs(y).mean(1).clip(min=1e-300) if is_relative else 1
        deviations.append(np.median(np.abs(differences)) / 0.6745)
    return np.array(deviations)


def split_at_gaps(run: Run, frequency: float) -> list[Run]:
    """Split a run at long gaps, and into parts of bounded length. Single samples are dropped."""
    steps = np.diff(run.times)
    typical_steps = np.median(sliding_window_view(np.pad(steps, 3, "reflect"), 7), 1)
    is_gap = (steps * frequency > _MAX_GAP_PHASE) & (steps > _MAX_GAP_RATIO * typical_steps)
    parts = []
    for start, stop in pairwise([0, *np.flatnonzero(is_gap) + 1, len(run.times)]):
        ends = np.linspace(start, stop, math.ceil((stop - start) / _MAX_RUN_SAMPLES) + 1)
        parts += [run.slice_samples(*part) for part in pairwise(ends.astype(int))]
    return [part for part in parts if len(part.times) > 1 and np.isfinite(part.states).any()]


class Split(NamedTuple):
    training: list[Run]
    validation: list[Run]


def split_runs(runs: Sequence[Run], fold: int = 0) -> Split:
    """Hold out a fifth of each run: the last of the first run, the one before of the next, ...

    So the held-out data cover all phases of the motion, and fold 0 trains on every run's start.
    Of runs that are too short to cut, every fifth is held out whole.
    """
    split = Split([], [])
    for index, run in enumerate(runs):
        count = len(run.times)
        if count < _MIN_SPLIT_SAMPLES and len(runs) >= FOLD_COUNT:
            split[index % FOLD_COUNT == fold].append(run)
            continue
        block = (4 - index % 4 - fold) % FOLD_COUNT
        start, stop = block * count // FOLD_COUNT, (block + 1) * count // FOLD_COUNT
        parts = run.slice_samples(0, start), run.slice_samples(stop, None)
        split.training.extend(part for part in parts if len(part.times) > 1)
        # It includes the sample before, so that every held-out sample is predicted.
        split.validation.append(run.slice_samples(max(start - 1, 0), max(stop, 2)))
    return split
