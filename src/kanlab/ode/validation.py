"""Checks of a formula and of a network against the data."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kanlab.expressions.graph import compile_program
from kanlab.ode.chain import Chain
from kanlab.ode.formula import Fit, Formula, solve_step
from kanlab.ode.free_runs import compute_squared_errors, simulate_batch, simulate_formula
from kanlab.ode.identification import evaluate_learned_terms
from kanlab.ode.method import create_scoring_points
from kanlab.ode.network_model import NetworkModel
from kanlab.ode.preparation import estimate_without_terms
from kanlab.ode.runs import FOLD_COUNT, Run, estimate_noise, split_runs
from kanlab.ode.smoother import Estimate, fit_trajectory
from kanlab.ode.symbolic import refit_formula

_MIN_HOLDOUT_SAMPLES = 200  # With fewer, the formula is cross-validated.
_SENSITIVITY_DRAWS = 8
_MAX_RELATIVE_DIFFERENCE = 5e-3
_MIN_UNCANCELLED_FRACTION = 0.01
UNITS_ADVICE = "Check that t and the states have the same units in the file as in problem.known."


class FreeRuns(NamedTuple):
    runs: Sequence[Run]
    paths: list[np.ndarray]


class TrainedNetwork(NamedTuple):
    """One seed's network, with the chain that it was trained on."""

    model: NetworkModel
    chain: Chain
    estimate: Estimate
    deviance: float
    degrees_of_freedom: float
    unknowns: dict[str, tuple[float, float]]


def get_starts(chain: Chain, estimate: Estimate) -> np.ndarray:
    return np.asarray(estimate.trajectory[chain.is_start, -1])


def validate_formula(fit: Fit) -> FreeRuns:
    """Refit without the held-out data, and run freely on them, from estimated initial states."""
    runs, discretisation = fit.chain.runs, fit.chain.discretisation
    fold_count = FOLD_COUNT if len(fit.chain.sample_indices) < _MIN_HOLDOUT_SAMPLES else 1
    free_runs = FreeRuns([], [])
    for fold in range(fold_count):
        training, validation = (Chain(part, discretisation) for part in split_runs(runs, fold))
        refit = refit_formula(fit, training)
        formula, noise = (refit or fit).formula, fit.estimate.noise
        estimate = Estimate(
            validation.transfer_trajectory(fit.chain, fit.estimate.trajectory), noise
        )
        starts = get_starts(validation, fit_trajectory(formula, validation, estimate, 2))
        paths = simulate_formula(formula, validation, starts if refit else np.nan * starts)
        free_runs = FreeRuns([*free_runs.runs, *validation.runs], free_runs.paths + paths)
    return free_runs


def validate_network(network: TrainedNetwork, runs: Sequence[Run]) -> FreeRuns:
    chain = Chain(runs, network.chain.discretisation)
    estimate = Estimate(chain.interpolate_measurements(), network.estimate.noise)
    if not chain.is_measured.any(0).all():
        trajectory = estimate_without_terms(network.model.system, chain).trajectory
        estimate = estimate._replace(trajectory=trajectory)
    starts = get_starts(chain, fit_trajectory(network.model, chain, estimate))
    return FreeRuns(runs, simulate_batch(network.model.predictor.compute_rates, chain, starts))


def get_noise_variances(chain: Chain, estimate: Estimate) -> np.ndarray:
    """Each state's mean variance of the measurement noise.

    A model-free estimate bounds it, since a wrong model can explain a whole state as noise.
    """
    noise, squares = estimate.noise, estimate.trajectory[chain.sample_indices, -1] ** 2
    deviations = estimate_noise(chain.runs[:100])
    bounds = np.where(deviations > 0, (2 * deviations) ** 2, np.inf)
    bounds += chain.max_proportional_variances * squares.mean(0)
    variances = np.minimum(noise.constant + noise.proportional * squares.mean(0), bounds)
    return np.asarray(variances + (1e-5 * chain.scales) ** 2)


def measure_reconstruction(chain: Chain, paths: list[np.ndarray], variances: np.ndarray) -> float:
    """The largest over the states of the free runs' error beyond the noise, over the signal."""
    excess = compute_squared_errors(chain.runs, paths) - variances
    signal = np.maximum(chain.scales**2 - variances, variances)
    return float(np.sqrt(np.nanmax(excess / signal).clip(min=0)))


def measure_sensitivity(fit: Fit, variances: np.ndarray) -> float:
    """The typical reconstruction error if the parameters are off by their standard errors.

    Near an unstable state, a fit can match the data only with its own estimate of that state.
    """
    values, starts, errors = fit.formula.get_values(), get_starts(fit.chain, fit.estimate), []
    draws = np.random.default_rng(0).standard_normal((_SENSITIVITY_DRAWS, len(fit.residuals)))
    for draw in draws * math.sqrt(fit.inflation):
        step = solve_step(fit.jacobian, draw, fit.formula.get_step_limits() / 10)
        paths = simulate_formula(fit.formula.replace_values(values + step), fit.chain, starts)
        errors.append(measure_reconstruction(fit.chain, paths, variances))
    return float(np.sort(errors)[-2])


def does_network_fit_better(fit: Fit, network: TrainedNetwork, points: np.ndarray) -> bool:
    """On its own training data, by more than its degrees of freedom explain."""
    kinds = fit.chain.discretisation.interpolations
    if not (refit := refit_formula(fit, network.chain.rediscretise(interpolations=kinds))):
        return True
    excess = refit.deviance - network.deviance
    if excess < 3 * network.degrees_of_freedom + 20:
        return False
    # Measured data always contain small effects that only a network can fit.
    expected = network.model.predictor.evaluate(points)[0]
    difference = evaluate_learned_terms(fit.formula, points) - expected
    ratios = np.linalg.norm(difference, axis=0) / np.linalg.norm(expected, axis=0)
    return not (excess < 3 * len(refit.residuals) and (ratios < _MAX_RELATIVE_DIFFERENCE).all())


@np.errstate(all="ignore")
def check_cancellation(formula: Formula, points: np.ndarray) -> str | None:
    """A learned term that cancels its known rate everywhere suggests that the units differ."""
    system, low, high = formula.system, points.min(0), points.max(0)
    probes = (low + high) / 2 + (high - low) / 2 * create_scoring_points(len(low), 10)
    known = compile_program(tuple(formula.derive_known_rates()), system.names)
    known_rates = known(np.pad(probes, ((0, 0), (0, 1))))[:, system.learn]
    rates = known_rates + evaluate_learned_terms(formula, probes)
    fractions = np.linalg.norm(rates, axis=0) / np.linalg.norm(known_rates, axis=0)
    for index, fraction in zip(system.learn, fractions, strict=True):
        if fraction < _MIN_UNCANCELLED_FRACTION:
            return (
                f"the learned term cancels all but {fraction:.1g} of "
                f"problem.known.{system.states[index]}. {UNITS_ADVICE}"
            )
    return None
