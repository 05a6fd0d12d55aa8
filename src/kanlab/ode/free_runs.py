"""Free runs of a model from estimated initial states, and their errors against the data."""

import math
from collections.abc import Sequence

import numpy as np

from kanlab.geometry.coordinates import Function
from kanlab.ode.chain import Chain
from kanlab.ode.formula import Formula
from kanlab.ode.inputs import Interpolation, interpolate_inputs
from kanlab.ode.predictor import NetworkPredictor
from kanlab.ode.rollout import Rollout
from kanlab.ode.runs import Run
from kanlab.ode.system import add_learned_terms

_MAX_PHASE_PER_STEP, _MAX_SUBSTEPS = 0.3, 8


def simulate_formula(formula: Formula, chain: Chain, starts: np.ndarray) -> list[np.ndarray]:
    """The sensors' readings on each of the chain's runs, from the readings `starts` [runs, d]."""
    system, kinds, offsets = formula.system, chain.discretisation.interpolations, formula.offsets
    terms = formula.derive_learned_terms()
    rollout = Rollout(
        add_learned_terms(formula.derive_known_rates(), system.learn, terms), system.names
    )
    return [
        offsets + rollout.run(start, interpolate_inputs(r.times, r.inputs, kinds), chain.scales)
        for r, start in zip(chain.runs, starts - offsets, strict=True)
    ]


def _step_runge_kutta(
    compute_rates: Function, x: np.ndarray, steps: np.ndarray, exogenous: np.ndarray
) -> np.ndarray:
    """`exogenous` [n, 3, inputs + 1] has the inputs and t at each step's start, middle and end."""
    h, (first, middle, last) = steps[:, None], exogenous.swapaxes(0, 1)
    k1 = compute_rates(np.hstack([x, first]))
    k2 = compute_rates(np.hstack([x + h / 2 * k1, middle]))
    k3 = compute_rates(np.hstack([x + h / 2 * k2, middle]))
    k4 = compute_rates(np.hstack([x + h * k3, last]))
    return np.asarray(x + h / 6 * (k1 + 2 * (k2 + k3) + k4))


def _evaluate_exogenous(run: Run, times: np.ndarray, kinds: Sequence[Interpolation]) -> np.ndarray:
    stage_times = times[:-1, None] + np.diff(times)[:, None] * [0, 0.5, 1 - 1e-9]
    inputs = interpolate_inputs(run.times, run.inputs, kinds)(stage_times)
    return np.concatenate([inputs, stage_times[..., None]], -1)


@np.errstate(all="ignore")
def compute_step_error(
    predictor: NetworkPredictor, runs: Sequence[Run], paths: Sequence[np.ndarray]
) -> float:
    """The mean squared error of one step, in scaled states. Unmeasured ones follow `paths`."""
    pairs, kinds = zip(runs, paths, strict=True), predictor.known.interpolations
    starts = np.vstack([np.where(np.isnan(r.states), path, r.states)[:-1] for r, path in pairs])
    steps = np.hstack([np.diff(run.times) for run in runs])
    exogenous = np.vstack([_evaluate_exogenous(run, run.times, kinds) for run in runs])
    expected = np.vstack([run.states[1:] for run in runs])
    errors = _step_runge_kutta(predictor.compute_rates, starts, steps, exogenous) - expected
    scales = predictor.scale[0, 0, : errors.shape[1]].numpy()
    return float(np.square(errors / scales)[np.isfinite(expected)].mean())


@np.errstate(all="ignore")
def simulate_batch(compute_rates: Function, chain: Chain, starts: np.ndarray) -> list[np.ndarray]:
    """RK4 on all runs at once, for a model that is costly to call.

    `compute_rates` maps points [runs, variables + 1] to rates [runs, states].
    """
    runs, discretisation = chain.runs, chain.discretisation
    length = max(len(run.times) for run in runs)
    times = np.array([np.pad(run.times, (0, length - len(run.times)), "edge") for run in runs])
    phases = np.diff(times).max(0) * discretisation.frequency / _MAX_PHASE_PER_STEP
    counts = np.ceil(phases).clip(1, _MAX_SUBSTEPS).astype(int)
    indices = np.hstack([0, counts.cumsum()])
    grid = np.array([np.interp(np.arange(indices[-1] + 1), indices, row) for row in times])
    steps, pairs = np.diff(grid), zip(runs, grid, strict=True)
    exogenous = np.array([_evaluate_exogenous(*p, discretisation.interpolations) for p in pairs])
    states = np.full((len(runs), indices[-1] + 1, starts.shape[1]), np.nan)
    states[:, 0] = x = starts
    for index in range(indices[-1]):
        x = _step_runge_kutta(compute_rates, x, steps[:, index], exogenous[:, index])
        states[:, index + 1] = x
        if not np.isfinite(x).any():
            break
    return [path[indices[: len(run.times)]] for path, run in zip(states, runs, strict=True)]


@np.errstate(all="ignore")
def compute_squared_errors(
    runs: Sequence[Run], paths: Sequence[np.ndarray], horizon: float = math.inf
) -> np.ndarray:
    """Each state's mean squared error at the measurements within `horizon` of a run's start.

    It is infinite after a blow-up, and NaN for a state that is not measured.
    """
    measurements = np.vstack([run.states for run in runs])
    is_early = np.hstack([run.times <= max(run.times[0] + horizon, run.times[1]) for run in runs])
    is_used = np.isfinite(measurements) & is_early[:, None]
    squares = np.nan_to_num(np.square(np.vstack(paths) - measurements), nan=np.inf, posinf=np.inf)
    return np.asarray(np.where(is_used, squares, 0).sum(0) / is_used.sum(0))


@np.errstate(all="ignore")
def compute_relative_error(
    runs: Sequence[Run], paths: Sequence[np.ndarray], scales: np.ndarray, horizon: float = math.inf
) -> float:
    """The RMS over the measured states of the error, relative to `scales`."""
    squares = compute_squared_errors(runs, paths, horizon) / scales**2
    return float(np.sqrt(squares[~np.isnan(squares)].mean()))


def check_short_term_error(error: float, noise: float) -> str | None:
    """Both are relative to the states' spread. `error` is over half a cycle, since chaos and
    random forcing make any longer run diverge."""
    if error < min(0.15 + 2 * noise, 0.7 + noise):
        return None
    return (
        f"within half a cycle, its free runs differ from the held-out data by {error:.0%} of their "
        "spread. Check problem.known, the sampling rate, and whether a state or input is missing."
    )
