"""Everything that is estimated from the data before any term is learned."""

from collections.abc import Sequence

import numpy as np

from kanlab.expressions.graph import ONE, variable
from kanlab.ode.chain import Chain, Discretisation
from kanlab.ode.formula import Fit, Formula, Slot, fit_formula
from kanlab.ode.inputs import Interpolation
from kanlab.ode.runs import Run, estimate_frequency, estimate_noise
from kanlab.ode.smoother import Estimate, Noise, fit_trajectory
from kanlab.ode.system import System
from kanlab.ode.terms import create_library_term

_MIN_INTERPOLATION_GAIN = 10  # Of the deviance.
_MAX_PROBE_SAMPLES = 2500


def compute_known_jacobians(system: System, runs: Sequence[Run]) -> np.ndarray:
    """The known rates' derivatives by the states at up to 1,000 samples, as [n, d, d]."""
    parts = [np.column_stack([r.interpolate_gaps(r.times), r.inputs, r.times]) for r in runs[:100]]
    rows = np.nan_to_num(np.vstack(parts))
    columns = rows[:: 1 + len(rows) // 1000].T
    return np.nan_to_num(Formula.create_empty(system).linearize(columns)[1], posinf=0, neginf=0)


def compute_known_frequency(system: System, runs: Sequence[Run]) -> float:
    """The typical angular frequency at which the known rates alone would oscillate."""
    eigenvalues = np.linalg.eigvals(compute_known_jacobians(system, runs))
    return float(np.median(abs(eigenvalues.imag).max(1)))


def estimate_typical_frequency(system: System, runs: Sequence[Run]) -> float:
    """Samples that are far apart understate it, so fully known oscillations count too."""
    known_frequency = 0 if system.known_unknowns else compute_known_frequency(system, runs)
    return max(estimate_frequency(runs), known_frequency)


def estimate_scales(system: System, runs: Sequence[Run], frequency: float) -> np.ndarray:
    """Each state's standard deviation. For an unmeasured one, the known rates suggest it."""
    states = np.ma.masked_invalid(np.vstack([run.states for run in runs]))
    scales = np.ma.where(states.std(0) > 0, states.std(0), abs(states.mean(0))).filled(np.nan)
    scales[scales == 0] = 1
    slopes = np.sqrt(np.square(compute_known_jacobians(system, runs)).mean(0)) / frequency
    for _ in range(np.isnan(scales).sum()):
        for rate, state in np.argwhere(slopes > 0):
            if np.isnan(scales[state]):
                scales[state] = scales[rate] / slopes[rate, state]
            elif np.isnan(scales[rate]):
                scales[rate] = scales[state] * slopes[rate, state]
    return np.nan_to_num(scales, nan=1)


def estimate_min_variances(chain: Chain) -> np.ndarray:
    """A poor model could explain all measurement noise as process noise, and recover slowly."""
    return (estimate_noise(chain.runs) / 2) ** 2


def estimate_without_terms(system: System, chain: Chain) -> Estimate:
    """Smooth the data under the known rates, with process noise in place of the learned terms."""
    scales, min_variances = chain.scales, estimate_min_variances(chain)
    is_uncertain = [
        index in system.learn or bool(rate.variables & system.unknowns.keys())
        for index, rate in enumerate(system.known)
    ]
    process = (scales * chain.discretisation.frequency) ** 2 * np.where(is_uncertain, 1, 1e-6)
    estimate = Estimate(
        chain.interpolate_measurements(), Noise(process, 4 * min_variances, 0 * scales)
    )
    model = Formula.create_empty(system)
    if not chain.is_measured.any(0).all():
        estimate = fit_trajectory(model, chain, estimate, 2)
    estimate = fit_trajectory(model, chain, estimate, 2, min_variances)
    # No known rate determines the origin of such a state, so it is centred in each run.
    used = set[str]().union(*(rate.variables for rate in system.known))
    for index in np.flatnonzero(~chain.is_measured.any(0)):
        for part in chain.run_slices if system.states[index] not in used else ():
            estimate.trajectory[part, :, index] -= estimate.trajectory[part, :, index].mean()
    return estimate


def select_interpolations(fit: Fit) -> Fit:
    """Refit with the most likely interpolation of each input."""
    for index in range(len(fit.formula.system.inputs)):
        fits = [fit]
        for interpolation in Interpolation:
            kinds = list(fit.chain.discretisation.interpolations)
            if kinds[index] is not interpolation:
                kinds[index] = interpolation
                chain = fit.chain.rediscretise(interpolations=tuple(kinds))
                other = fit_formula(fit.formula, chain, fit.estimate, cutoff=fit.deviance)
                fits += [other] if other else []
        best = min(fits, key=lambda other: other.deviance)
        if best.deviance < fit.deviance - _MIN_INTERPOLATION_GAIN * best.inflation:
            fit = best
    return fit


def _guess_interpolation(runs: Sequence[Run], index: int) -> Interpolation:
    """An input that is constant between most samples is switched."""
    steps = np.hstack([np.diff(run.inputs[:, index]) for run in runs])
    return Interpolation.HOLD if (steps == 0).mean() > 0.5 else Interpolation.CUBIC


def create_discretisation(system: System, runs: Sequence[Run], frequency: float) -> Discretisation:
    """The inputs' interpolation is the most likely one for learned terms that are linear."""
    kinds = tuple(_guess_interpolation(runs, index) for index in range(len(system.inputs)))
    discretisation = Discretisation(frequency, estimate_scales(system, runs, frequency), kinds)
    if not system.inputs:
        return discretisation
    counts = np.cumsum([len(run.times) for run in runs])
    chain = Chain(runs[: 1 + int(counts.searchsorted(_MAX_PROBE_SAMPLES))], discretisation)
    formulas = {"1": ONE} | {name: variable(name) for name in system.variables}
    terms = {
        Slot(index, text): create_library_term(text, formula, {})
        for index in system.learn
        for text, formula in formulas.items()
    }
    values = dict(Formula.create_empty(system).values)
    values.update(dict.fromkeys(terms, 0.0))
    fit = fit_formula(Formula(system, terms, values), chain, estimate_without_terms(system, chain))
    return select_interpolations(fit).chain.discretisation if fit else discretisation
