"""The maximum-likelihood trajectory and noise levels of a model, by Gauss-Newton iteration.

A node should match its measurement to within the measurement noise, and the model's step to within
the process noise. Without process noise this is single shooting; without measurement noise it is
teacher forcing. Their ratio sets the effective segment length.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from kanlab.ode import kalman
from kanlab.ode.chain import Chain
from kanlab.ode.radau import STAGE_COUNT, linearize_steps

_MIN_NOISE = 1e-5  # Of a state's scale. A smaller misfit is taken for a numerical error.
_MIN_MAGNITUDE = 1e-2  # Of a state's RMS. Below it, proportional noise no longer decreases.
_MAX_CORRECTION = 3  # Of a state's scale, in one iteration.


class Noise(NamedTuple):
    """Each is [states]. A measurement of x has the variance `constant` + `proportional` x^2."""

    process: np.ndarray
    """The variance of a rate's error, which is taken as constant between two samples."""
    constant: np.ndarray
    proportional: np.ndarray


class Estimate(NamedTuple):
    trajectory: np.ndarray
    noise: Noise


class LinearisedChain:
    """A chain's residuals as affine functions of the rates, with the trajectory eliminated.

    Args:
        rates: The model's rates at the estimate's stages, [3 * nodes, states].
        jacobians: Their derivatives by the states, [3 * nodes, states, states].
    """

    def __init__(
        self, chain: Chain, estimate: Estimate, rates: np.ndarray, jacobians: np.ndarray
    ) -> None:
        self.chain, self.trajectory, shape = chain, estimate.trajectory, estimate.trajectory.shape
        node_count, _, size = shape
        self._by_rates, self._by_start, self._defects = linearize_steps(
            chain.steps, self.trajectory, rates.reshape(shape), jacobians.reshape(*shape, size)
        )
        self._node_by_rates = np.ascontiguousarray(self._by_rates[:, -size:])
        self.transitions = np.ascontiguousarray(self._by_start[:, -size:])
        self._noise_maps = self._node_by_rates @ np.tile(np.eye(size), (STAGE_COUNT, 1))
        self._mismatch = chain.measurements - self.trajectory[:, -1]
        squares = self.trajectory[:, -1] ** 2
        self._magnitudes = squares + _MIN_MAGNITUDE**2 * squares.mean(0)
        self._predicted, self._gain = np.empty((2, node_count, size, size))
        self._weight = np.empty((node_count, size))
        self._substep_counts = (chain.sample_intervals / chain.steps.clip(min=1e-300))[:, None]
        self.set_noise(estimate.noise)

    def set_noise(self, noise: Noise) -> None:
        chain, size = self.chain, len(noise.process)
        self.noise, self._process_variances = noise, noise.process * self._substep_counts
        floor = (_MIN_NOISE * chain.scales) ** 2
        self.variances = noise.constant + floor + noise.proportional * self._magnitudes
        """Of each measurement, [nodes, states]."""
        kalman.compute_gains(
            self.transitions, self._noise_maps, chain.is_start, self._mismatch, chain.priors,
            self._process_variances, self.variances, np.zeros((2, size, size)),
            self._predicted, self._gain, self._weight,
        )  # fmt: skip

    def compute_log_determinant(self) -> float:
        """Add the residuals' sum of squares to get the deviance, -2 log(likelihood)."""
        return float(-2 * np.log(self._weight[self.chain.is_measured]).sum())

    def propagate_rates(self, changes: np.ndarray) -> np.ndarray:
        """From changes of the rates [3 * nodes, states, k] to those of the steps' end states."""
        rows = self._node_by_rates.shape[::2]
        return self._node_by_rates @ changes.reshape(*rows, changes.shape[-1])

    def propagate_terms(self, values: np.ndarray, state_indices: Sequence[int]) -> np.ndarray:
        """The same for terms [3 * nodes, len(state_indices), k] of some states' rates."""
        node_count, size, _ = self._node_by_rates.shape
        columns = np.add.outer(size * np.arange(STAGE_COUNT), np.array(state_indices, int)).ravel()
        matrices = self._node_by_rates.take(columns, 2)
        return matrices @ values.reshape(node_count, len(columns), values.shape[-1])

    def _whiten_in_place(self, columns: np.ndarray) -> np.ndarray:
        means, workspace = np.empty_like(self._mismatch), np.zeros((2, *columns.shape[1:]))
        kalman.whiten(
            self.transitions, self.chain.is_start, self._mismatch, self._gain, self._weight,
            workspace, columns, means,
        )  # fmt: skip
        return means

    def _get_defects(self, change: np.ndarray | float = 0) -> np.ndarray:
        return self._defects[:, -len(self.chain.scales) :, None] + change

    def whiten_columns(self, *derivatives: np.ndarray) -> np.ndarray:
        """The residuals, then their Jacobian, as [nodes * states, 1 + k].

        `derivatives`, each [nodes, states, some of k], are propagated derivatives of the rates.
        """
        self._whiten_in_place(columns := np.concatenate([self._get_defects(), *derivatives], 2))
        return columns.reshape(-1, columns.shape[-1])

    def whiten(self, derivatives: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The residuals [m] and their Jacobian [m, k], with one row for each measurement."""
        matrix = self.whiten_columns(derivatives)
        matrix = matrix if self.chain.is_measured.all() else matrix[self.chain.is_measured.ravel()]
        return matrix[:, 0], matrix[:, 1:]

    def compute_residuals(self, rate_changes: np.ndarray) -> np.ndarray:
        """The residuals [nodes * states] after a change [3 * nodes, states] of the rates."""
        columns = self._get_defects(self.propagate_rates(rate_changes[..., None]))
        self._whiten_in_place(columns)
        return columns.ravel()

    def smooth(self, rate_changes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nodes' corrections and `kalman.smooth`'s scores, after a change of the rates."""
        columns = self._get_defects(self.propagate_rates(rate_changes[..., None]))
        corrections, size = self._whiten_in_place(columns), columns.shape[1]
        scores = np.zeros((4, *corrections.shape))
        kalman.smooth(
            self.transitions, self._noise_maps, self.chain.is_start, self._predicted, self._gain,
            self._weight, columns[..., 0], np.zeros((4, size, size)), corrections, scores,
        )  # fmt: skip
        return corrections, scores

    def update_trajectory(self, rate_changes: np.ndarray) -> np.ndarray:
        """The next iterate of the trajectory, after a change of the rates."""
        chain, shape = self.chain, self.trajectory.shape
        corrections, scores = self.smooth(rate_changes)
        forcing = rate_changes.reshape(shape) + (self._process_variances * scores[0])[:, None]
        starts = np.where(chain.is_start[:, None], corrections, np.roll(corrections, 1, 0))
        changes = np.matvec(self._by_rates, forcing.reshape(len(starts), -1))
        changes = (changes + np.matvec(self._by_start, starts) + self._defects).reshape(shape)
        changes[:, -1] = corrections
        limit = _MAX_CORRECTION * np.maximum(chain.scales, np.ptp(self.trajectory[:, -1], axis=0))
        return self.trajectory + np.nan_to_num(changes).clip(-limit, limit)

    def _update_measurement_noise(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A damped Fisher scoring step, as a non-negative regression of the squared errors."""
        noise, x, weights = self.noise, self._magnitudes, scores[3] ** 2
        excess = scores[2] ** 2 - scores[3]
        s0, s1, s2 = (weights.sum(0), np.vecdot(weights.T, x.T), np.vecdot(weights.T, x.T**2))
        t0 = excess.sum(0) + s0 * noise.constant + s1 * noise.proportional
        t1 = np.vecdot(excess.T, x.T) + s1 * noise.constant + s2 * noise.proportional
        proportional = np.nan_to_num((s0 * t1 - s1 * t0) / (s0 * s2 - s1**2), posinf=0, neginf=0)
        proportional = proportional.clip(
            0, (t1 / s2).clip(0, self.chain.max_proportional_variances)
        )
        constant = ((t0 - s1 * proportional) / s0).clip(min=0)
        return tuple(  # type: ignore[return-value]
            np.where(np.isfinite(new), old + 0.8 * (new - old), old)
            for old, new in ((noise.constant, constant), (noise.proportional, proportional))
        )

    def update_noise(
        self,
        rate_changes: np.ndarray,
        exponents: np.ndarray,
        min_variances: np.ndarray | None = None,
    ) -> None:
        """One iteration towards the maximum-likelihood variances.

        The process noise's fixed-point iteration converges slowly near zero, so its factors are
        raised to `exponents` [states], which this doubles in place while their direction persists.
        """
        chain, scores = self.chain, self.smooth(rate_changes)[1]
        if chain.discretisation.is_output_error:
            factors = np.nan_to_num(np.square(scores[2]).sum(0) / scores[3].sum(0), nan=1)
            self.set_noise(self.noise._replace(constant=factors * self.variances.mean(0)))
            return
        observed, expected = self._substep_counts[:, 0] @ np.stack([scores[0] ** 2, scores[1]])
        logarithms = np.log(np.where(expected > 0, observed / expected, 1).clip(1e-6, 1e12))
        logarithms = np.nan_to_num(logarithms)
        is_persistent = logarithms * exponents > 0
        exponents[:] = np.copysign(np.where(is_persistent, 2 * abs(exponents), 1), logarithms)
        exponents[:] = exponents.clip(-32, 32)
        limits = np.maximum(abs(logarithms), 3)
        process = self.noise.process * np.exp((abs(exponents) * logarithms).clip(-limits, limits))
        # Below this, the drift over a run is a small fraction of the data's standard error.
        relative_variance = (self.variances.min(0) / chain.scales**2)[
            chain.is_measured.any(0)
        ].min()
        drift = np.vecdot(chain.steps, chain.sample_intervals) / len(chain.runs)
        minimum = 0.01 * relative_variance * chain.scales**2 / drift / len(chain.steps)
        constant, proportional = self._update_measurement_noise(scores)
        if min_variances is not None:
            constant = np.maximum(constant, min_variances - proportional * self._magnitudes.mean(0))
        self.set_noise(Noise(np.maximum(process, minimum), constant, proportional))


class RateModel(Protocol):
    def linearize(self, columns: np.ndarray) -> tuple[np.ndarray, ...]:
        """At `Chain.get_columns`: the rates [n, d], then their state derivatives [n, d, d]."""


@np.errstate(all="ignore")
def fit_trajectory(
    model: RateModel,
    chain: Chain,
    estimate: Estimate,
    iteration_count: int = 3,
    min_variances: np.ndarray | None = None,
) -> Estimate:
    """The trajectory of a fixed model. With `min_variances` [states], its noise levels too."""
    exponents = np.zeros(len(chain.scales))
    for _ in range(iteration_count):
        rates, by_states, *_ = model.linearize(chain.get_columns(estimate.trajectory))
        linearised, unchanged = LinearisedChain(chain, estimate, rates, by_states), 0 * rates
        for _ in range(0 if min_variances is None else 3):
            linearised.update_noise(unchanged, exponents, min_variances)
        if not np.isfinite(linearised.noise).all():
            break
        estimate = Estimate(linearised.update_trajectory(unchanged), linearised.noise)
    return estimate


@np.errstate(all="ignore")
def measure_growth(model: RateModel, chain: Chain, estimate: Estimate) -> float:
    """The factor by which a perturbation grows in both halves of a run, for the largest run."""
    rates, by_states, *_ = model.linearize(chain.get_columns(estimate.trajectory))
    transitions = LinearisedChain(chain, estimate, rates, by_states).transitions
    transitions = transitions * chain.scales / chain.scales[:, None]
    part = max(chain.run_slices, key=lambda part: part.stop - part.start)
    halves = np.array_split(transitions[part][::-1], 2)
    return min(float(abs(functools.reduce(np.matmul, half)).max()) for half in halves)
