"""Measured runs on a collocation grid: multiple shooting with a node at every sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kanlab.ode.inputs import Interpolation, interpolate_inputs
from kanlab.ode.radau import STAGE_COUNT, STAGE_FRACTIONS
from kanlab.ode.runs import Run, estimate_noise

_MAX_PHASE_PER_STEP = 0.5  # In radians of the data's typical oscillation.
_MAX_SUBSTEPS = 12
_PRIOR_FACTOR = 100  # The variance of a segment's initial state, over the state's squared scale.


@dataclass(frozen=True)
class Discretisation:
    frequency: float
    """The data's typical angular frequency."""
    scales: np.ndarray
    """Each state's typical variation."""
    interpolations: tuple[Interpolation, ...]
    refinement: int = 1
    """A factor on the number of steps."""
    is_output_error: bool = False
    """Whether to fit the free run itself: no process noise, and constant measurement noise."""

    def count_substeps(self, run: Run) -> np.ndarray:
        counts = np.ceil(np.diff(run.times) * self.frequency / _MAX_PHASE_PER_STEP)
        return self.refinement * counts.clip(1, _MAX_SUBSTEPS).astype(int)


class Chain:
    """Runs laid end to end. Node n ends step n, and a run's first node has a step of size 0.

    A trajectory on the chain is an array [nodes, 3, states] of stage values, of which the last is
    the node itself.
    """

    def __init__(self, runs: Sequence[Run], discretisation: Discretisation) -> None:
        self.runs, self.discretisation, self.scales = runs, discretisation, discretisation.scales
        self.priors = _PRIOR_FACTOR * self.scales**2
        times, intervals, samples, self.run_slices = [], [], [], list[slice]()
        for run in runs:
            counts = discretisation.count_substeps(run)
            start = self.run_slices[-1].stop if self.run_slices else 0
            indices = np.hstack([0, counts.cumsum()])
            times.append(np.interp(np.arange(indices[-1] + 1), indices, run.times))
            intervals.append(np.hstack([0, np.diff(run.times).repeat(counts)]))
            samples.append(start + indices)
            self.run_slices.append(slice(start, start + indices[-1] + 1))
        self.steps = np.hstack([np.diff(part, prepend=part[0]) for part in times])
        self.is_start, self.sample_indices = self.steps == 0, np.hstack(samples)
        self.stage_times = np.hstack(times)[:, None] - np.outer(self.steps, 1 - STAGE_FRACTIONS)
        self.sample_intervals = np.hstack(intervals)
        """The time between the two samples that enclose each step."""
        self.measurements = np.full((len(self.steps), len(self.scales)), np.nan)
        self.measurements[self.sample_indices] = np.vstack([run.states for run in runs])
        self.is_measured = np.isfinite(self.measurements)
        self.measurement_count = int(self.is_measured.sum())

    @cached_property
    def max_proportional_variances(self) -> np.ndarray:
        """Without this bound, a poor model could explain a state's sharp peaks as noise."""
        deviations = estimate_noise(self.runs[:100], is_relative=True)
        return np.where(deviations > 0, (2 * deviations) ** 2, 1).clip(max=1)

    def rediscretise(self, **changes: object) -> Chain:
        return Chain(self.runs, replace(self.discretisation, **changes))  # type: ignore[arg-type]

    @cached_property
    def _exogenous_columns(self) -> np.ndarray:
        """The inputs, then t, as [inputs + 1, 3 * nodes]."""
        interpolations = self.discretisation.interpolations
        inputs = np.empty((*self.stage_times.shape, len(interpolations)))
        times = self.stage_times - 1e-7 * self.steps[:, None]  # A held input's left limit.
        for run, part in zip(self.runs, self.run_slices, strict=True) if interpolations else ():
            inputs[part] = interpolate_inputs(run.times, run.inputs, interpolations)(times[part])
        return np.vstack([inputs.reshape(times.size, -1).T, self.stage_times.ravel()])

    def get_columns(self, trajectory: np.ndarray) -> np.ndarray:
        """The states, the inputs and t at every stage, as [variables + 1, 3 * nodes]."""
        return np.vstack([trajectory.reshape(-1, len(self.scales)).T, self._exogenous_columns])

    def interpolate_measurements(self) -> np.ndarray:
        """A trajectory through the measurements. A state that a run lacks is at its mean, or 0."""
        parts = [
            run.interpolate_gaps(self.stage_times[part].ravel())
            for run, part in zip(self.runs, self.run_slices, strict=True)
        ]
        means = np.nansum(self.measurements, 0) / self.is_measured.sum(0).clip(min=1)
        states = np.vstack(parts)
        return np.where(np.isnan(states), means, states).reshape(-1, STAGE_COUNT, len(means))

    def get_samples(self, trajectory: np.ndarray) -> list[np.ndarray]:
        """For each run, the trajectory at its samples."""
        ends = np.cumsum([len(run.times) for run in self.runs])[:-1]
        return np.split(trajectory[self.sample_indices, -1], ends)

    def transfer_trajectory(self, source: Chain, trajectory: np.ndarray) -> np.ndarray:
        """Interpolate a trajectory of `source`, whose runs must contain this chain's runs."""
        source_lines = np.hstack([run.lines for run in source.runs])
        source_runs = np.repeat(range(len(source.runs)), [len(run.times) for run in source.runs])
        run_indices = dict(zip(source_lines.tolist(), source_runs.tolist(), strict=True))
        states = np.empty((len(self.steps), STAGE_COUNT, len(self.scales)))
        for run, part in zip(self.runs, self.run_slices, strict=True):
            source_part = source.run_slices[run_indices[run.lines[0]]]
            times = source.stage_times[source_part].ravel()
            for index in range(len(self.scales)):
                values = trajectory[source_part, :, index].ravel()
                states[part, :, index] = np.interp(self.stage_times[part], times, values)
        return states
