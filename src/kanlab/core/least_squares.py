"""A Levenberg-Marquardt step that follows the curvature of the residuals.

A Jacobian and its factorisation cost ten times as much as the residuals. So the step is corrected
several times with the same factors. The first correction is the geodesic acceleration of Transtrum
and Sethna (arXiv:1201.5885), and the others use Anderson's acceleration (Walker and Ni, 2011).
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from kanlab.core.damped_system import DampedSystem, compute_gram, create_damped_system, multiply
from kanlab.core.jacobian import flatten
from kanlab.core.stage import Residuals, Stage
from kanlab.support import interrupts

_MAX_ATTEMPTS, _MAX_CORRECTIONS = 4, 8
# Ratios of the loss's decrease to the linear model's.
_SUFFICIENT_RATIO, _GOOD_RATIO, _POOR_RATIO = 0.85, 0.7, 0.3
STEP_OFFSET = 10**6  # Past any step of training, so that new points are drawn.


class DampedStep(NamedTuple):
    residuals: Residuals
    """Before the step."""
    initial_loss: Tensor
    final_loss: Tensor
    damping: Tensor
    """For the next step."""


class _Trial(NamedTuple):
    weights: Tensor
    loss: Tensor

    def select_better(self, other: _Trial, is_allowed: Tensor) -> _Trial:
        is_better = is_allowed & (other.loss < self.loss)
        weights = torch.where(is_better.unsqueeze(1), other.weights, self.weights)
        return _Trial(weights, torch.where(is_better, other.loss, self.loss))


def _evaluate_residual(stage: Stage, batch: Any, weights: Tensor) -> Tensor:
    stage.write(weights)
    return flatten(list(stage.compute_residuals(batch).values()))


def _extrapolate(iterates: Tensor, corrections: Tensor) -> Tensor:
    """The affine combination of `iterates` [seeds, k, n] whose corrections cancel best."""
    products = compute_gram(corrections.mT)
    diagonal = products.diagonal(dim1=1, dim2=2)
    diagonal += 100 * torch.finfo(products.dtype).eps * diagonal.contiguous().sum(1, keepdim=True)
    factors = torch.linalg.solve_ex(products, products.new_ones(products.shape[:2]))[0].contiguous()
    return multiply(factors / factors.sum(1, keepdim=True), iterates)


def _search_step(
    stage: Stage,
    batch: Any,
    system: DampedSystem,
    start: _Trial,
    residual: Tensor,
    is_searching: Tensor,
    correction_count: int,
) -> tuple[_Trial, Tensor]:
    """The best iterate or `start`, and the ratio [seeds] of its decrease to the predicted one."""
    coordinates = system.compute_correction(residual)
    predicted, best = system.predict_decrease(residual, coordinates), start
    iterates, corrections, previous_loss = [], [], torch.full_like(predicted, torch.inf)
    for count in range(correction_count + 1):
        weights = start.weights + system.to_step(coordinates)
        residual = _evaluate_residual(stage, batch, weights)
        loss = residual.square().sum(1)
        best = best.select_better(_Trial(weights, loss), is_searching)
        is_searching = is_searching & (loss < previous_loss.maximum(start.loss))
        is_searching &= start.loss - loss < _SUFFICIENT_RATIO * predicted
        if count == correction_count or not is_searching.any():
            break
        corrections.append(system.compute_correction(residual, coordinates))
        iterates.append(coordinates + corrections[-1])
        coordinates = _extrapolate(torch.stack(iterates, 1), torch.stack(corrections, 1))
        previous_loss = loss
    return best, (start.loss - best.loss) / predicted


def take_damped_step(
    stage: Stage, batch: Any, damping: Tensor, geodesic: bool = True
) -> DampedStep:
    """Update the weights of each seed whose loss decreases. `damping` is [seeds]."""
    rows, jacobian = stage.linearize(batch)
    residual = flatten(list(rows.values()))
    prior_row_count = rows[stage.prior_term].shape[1] if stage.prior_term else 0
    system = create_damped_system(jacobian, prior_row_count)
    best = start = _Trial(stage.read(), residual.square().sum(1))
    is_pending, floor = start.loss.isfinite(), 10 * torch.finfo(residual.dtype).eps
    for _ in range(_MAX_ATTEMPTS):
        is_searching = is_pending & system.factorize(damping)
        trial, ratios = _search_step(
            stage, batch, system, start, residual, is_searching, _MAX_CORRECTIONS * geodesic
        )
        best, is_accepted = best.select_better(trial, is_pending), trial.loss < start.loss
        factors = torch.where(ratios > _GOOD_RATIO, 0.25, torch.where(ratios > _POOR_RATIO, 1, 1.5))
        new_damping = damping * torch.where(is_accepted, factors, 4)
        damping = torch.where(is_pending, new_damping.clamp(floor, 1e6), damping)
        if not (is_pending := is_pending & ~is_accepted).any():
            break
    stage.write(best.weights)
    return DampedStep(rows, start.loss, best.loss, damping)


def continue_training(stage: Stage, step_count: int) -> None:
    """More steps for a trained stage, on new batches, whatever optimiser trained it."""
    damping = torch.full_like(stage.read()[:, 0], 1e-6)
    for step in range(STEP_OFFSET, STEP_OFFSET + step_count, stage.resample_interval):
        stage.update_state(step)
        batch = stage.sample_batch(step)
        for _ in range(stage.resample_interval):
            interrupts.raise_if_interrupted()
            damping = take_damped_step(stage, batch, damping).damping
    stage.finalize()
