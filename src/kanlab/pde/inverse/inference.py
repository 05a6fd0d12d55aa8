"""The smoothing, the noise level and the uncertainty of the unknowns, from a linearisation.

A change of the unknowns changes the networks so that the equations keep holding. That gives the
readings' sensitivities, and with them an ordinary linear regression.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from kanlab.core.collocation import Batch, CollocationStage, limit_outliers
from kanlab.core.damped_system import create_damped_system
from kanlab.core.jacobian import Jacobian
from kanlab.core.stage import compute_losses, sum_losses
from kanlab.pde.inverse.model import PRIOR, READINGS, InverseModel

_DAMPINGS = (1e-13, 1e-11, 1e-9)
_PENALTIES = 10 ** np.arange(-8, 5.1, 0.5)
_RIDGE = 1e-14
_MODEL_ERROR = 0.01  # Of u, over the equations' RMS residual.
GUIDE = "guide"
"""A loss term that is no equation, and only steers training."""
_MIN_RESPONSE = 1e-4  # Of u, to a change of an unknown by its own size.
_MIN_SENSITIVITY = 2e-3  # Relative to the largest. The networks resolve no smaller one.


def limit_equation_outliers(batch: Batch) -> tuple[Batch, torch.Tensor]:
    """As `limit_outliers`, but the readings and the prior keep their weights."""
    equations = {t: s for t, s in batch.items() if t.weights.keys().isdisjoint([READINGS, PRIOR])}
    equations, loss = limit_outliers(equations)
    return batch | equations, loss


def compute_sensitivities(
    stage: CollocationStage, model: InverseModel, step: int
) -> list[np.ndarray]:
    """The readings' misfits [seeds, n], their derivatives [seeds, n, size], and u's error [seeds].

    The unknowns must be the stage's last parameters. Only the equations constrain the networks.
    """
    batch = stage.sample_batch(step)
    readings = {term: sample for term, sample in batch.items() if READINGS in term.weights}
    equations = {
        t: s for t, s in batch.items() if t.weights.keys().isdisjoint([READINGS, PRIOR, GUIDE])
    }
    (misfits, by_weights), (residuals, constraints) = map(stage.linearize, (readings, equations))
    rows, matrix = by_weights.build_matrix(), constraints.build_matrix()
    system = create_damped_system(Jacobian.from_matrix(matrix[..., : -model.size].contiguous()))
    damping = matrix.new_full((len(matrix),), _DAMPINGS[0])
    for larger in _DAMPINGS[1:]:
        damping = torch.where(system.factorize(damping), damping, larger)
    system.factorize(damping)
    responses = torch.stack(
        [system.solve(column) for column in matrix[..., -model.size :].unbind(2)], 2
    )
    sensitivities = rows[..., : -model.size] @ responses + rows[..., -model.size :]
    factor = math.sqrt(rows.shape[1] / model.reading_weight)  # It undoes the loss's weight.
    errors = _MODEL_ERROR * sum_losses(compute_losses(residuals)).sqrt()
    parts = factor * misfits[READINGS], factor * sensitivities, errors
    return [part.double().numpy(force=True) for part in parts]


@dataclass(frozen=True)
class Regression:
    """One seed's linear model of the readings, about the current `weights`."""

    model: InverseModel
    weights: np.ndarray
    misfits: np.ndarray
    sensitivities: np.ndarray
    model_error: np.ndarray
    """The networks' RMS error. A smaller misfit is no evidence."""

    @cached_property
    def _roughness(self) -> list[np.ndarray]:
        return [rows.T @ rows for rows in self.model.list_differences()]

    @cached_property
    def _gram(self) -> np.ndarray:
        return self.sensitivities.T @ self.sensitivities

    def _get_precision(self, penalties: np.ndarray) -> np.ndarray:
        matrix = self._gram + np.tensordot(penalties, self._roughness, 1)
        return matrix + _RIDGE * (1 + np.trace(self._gram)) * np.eye(len(matrix))

    def choose_penalties(self, penalties: np.ndarray) -> np.ndarray:
        """Maximise the marginal likelihood, with the noise level at its optimum."""
        targets = self.sensitivities @ self.weights - self.misfits
        ranks = np.array([np.linalg.matrix_rank(part) for part in self._roughness])
        degrees_of_freedom = max(1, len(targets) - self.model.size + ranks.sum())

        def compute_deviance(penalties: np.ndarray) -> float:
            precision = self._get_precision(penalties)
            weights = np.linalg.solve(precision, self.sensitivities.T @ targets)
            total = np.square(self.sensitivities @ weights - targets).sum()
            total += abs(penalties @ (np.array(self._roughness) @ weights @ weights))
            total += len(targets) * self.model_error**2 + 1e-300
            return (
                degrees_of_freedom * np.log(total)
                + np.linalg.slogdet(precision)[1]
                - ranks @ np.log(penalties)
            )

        for index in np.flatnonzero(ranks):
            options = np.tile(penalties, (len(_PENALTIES), 1))
            options[:, index] = _PENALTIES * np.trace(self._gram) / len(self._gram) + 1e-300
            penalties = min(options, key=compute_deviance)
        return penalties

    def estimate_noise(self, penalties: np.ndarray) -> float:
        """The readings' standard deviation."""
        fitted_count = np.trace(np.linalg.solve(self._get_precision(penalties), self._gram))
        return math.sqrt(np.square(self.misfits).sum() / max(1, len(self.misfits) - fitted_count))

    def compute_covariance(self, penalties: np.ndarray) -> np.ndarray:
        """The networks' error is smooth, so it averages out over only about ten readings."""
        variance = (
            self.estimate_noise(penalties) ** 2 + len(self.misfits) / 10 * self.model_error**2
        )
        inverse = np.linalg.inv(self._get_precision(penalties))
        # Training may have stopped short of the optimum, by this step.
        gradient = (
            self.sensitivities.T @ self.misfits
            + np.tensordot(penalties, self._roughness, 1) @ self.weights
        )
        return variance * inverse + np.outer(inverse @ gradient, inverse @ gradient)

    def find_undetermined(self) -> set[str]:
        """The unknowns that can change, perhaps together, without changing any reading."""
        spans = []
        for columns in self.model.columns.values():
            # For a function, only its mean is tested. Its band shows the rest.
            spans.append(span := np.zeros(self.model.size))
            span[columns] = 1
        responses = self.sensitivities @ np.transpose(spans) / math.sqrt(len(self.misfits))
        norms = np.linalg.norm(responses, axis=0)
        _, singular_values, directions = np.linalg.svd(responses / norms.clip(min=1e-300))
        shares = np.linalg.norm(directions[np.sum(singular_values > _MIN_SENSITIVITY) :], axis=0)
        return {
            name
            for name, share, norm in zip(self.model.columns, shares, norms, strict=True)
            if share > 0.05 or norm < _MIN_RESPONSE
        }


def linearize_seeds(stage: CollocationStage, model: InverseModel, step: int) -> list[Regression]:
    weights = model.coefficients.values.double().numpy(force=True)
    parts = zip(weights, *compute_sensitivities(stage, model, step), strict=True)
    return [Regression(model, *map(np.nan_to_num, arrays)) for arrays in parts]


def update_penalties(stage: CollocationStage, model: InverseModel, step: int) -> None:
    """Every `warmup_steps`, if an unknown is a function."""
    if (
        step
        and step % max(stage.warmup_steps, stage.resample_interval) < stage.resample_interval
        and any(model.shapes.values())
    ):
        for penalties, regression in zip(
            model.penalties, linearize_seeds(stage, model, step), strict=True
        ):
            penalties.copy_(
                torch.from_numpy(regression.choose_penalties(penalties.double().numpy(force=True)))
            )
