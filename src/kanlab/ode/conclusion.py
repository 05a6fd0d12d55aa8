"""One seed's findings: the formula, the choice between it and the network, and the verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kanlab.ode.chain import Chain, Discretisation
from kanlab.ode.formula import Fit, Formula
from kanlab.ode.free_runs import (
    check_short_term_error,
    compute_relative_error,
    compute_step_error,
    simulate_batch,
    simulate_formula,
)
from kanlab.ode.identification import (
    LIBRARY_ADVICE,
    explain_ambiguity,
    find_rivals,
    is_close_approximation,
)
from kanlab.ode.invariants import find_conserved_sums
from kanlab.ode.method import Discovery
from kanlab.ode.network_model import NetworkModel
from kanlab.ode.predictor import DynamicsPredictor, FormulaPredictor, KnownDynamics, create_domain
from kanlab.ode.radau import STAGE_COUNT
from kanlab.ode.runs import Run, split_runs
from kanlab.ode.search import FormulaSearch
from kanlab.ode.sensors import describe_lines
from kanlab.ode.smoother import Estimate, measure_growth
from kanlab.ode.symbolic import estimate_formula, search_formula
from kanlab.ode.system import System
from kanlab.ode.validation import (
    FreeRuns,
    TrainedNetwork,
    check_cancellation,
    does_network_fit_better,
    get_noise_variances,
    get_starts,
    measure_reconstruction,
    measure_sensitivity,
    validate_formula,
    validate_network,
)

_MAX_RECONSTRUCTION_ERROR = 0.2
_NETWORK_ADVANTAGE = 0.7  # The network's held-out error must be below this times the formula's.
_MAX_SENSITIVITY = 0.3
_CHAOTIC_GROWTH = 100


@dataclass
class _Contender:
    """A model with its fit to `chain`, and its free runs on held-out data."""

    model: Formula | NetworkModel
    chain: Chain
    estimate: Estimate
    validation: FreeRuns
    fit: Fit | None = None

    @cached_property
    def variances(self) -> np.ndarray:
        return get_noise_variances(self.chain, self.estimate)

    def compute_validation_error(
        self, run_count: int | None = None, horizon: float = math.inf
    ) -> float:
        runs, paths = self.validation.runs[:run_count], self.validation.paths[:run_count]
        return compute_relative_error(runs, paths, self.chain.scales, horizon)

    def _measure_free_runs(self, starts: np.ndarray) -> float:
        if isinstance(self.model, Formula):
            paths = simulate_formula(self.model, self.chain, starts)
        else:
            paths = simulate_batch(self.model.predictor.compute_rates, self.chain, starts)
        return measure_reconstruction(self.chain, paths, self.variances)

    @cached_property
    def reconstruction_error(self) -> float:
        return self._measure_free_runs(get_starts(self.chain, self.estimate))

    @cached_property
    def is_sensitive(self) -> bool:
        """Whether the reconstruction fails within the uncertainty of the fit."""
        if self.fit:
            return measure_sensitivity(self.fit, self.variances) > _MAX_SENSITIVITY
        starts, noise = get_starts(self.chain, self.estimate), self.estimate.noise
        shifts = np.sqrt(noise.constant + noise.proportional * starts**2) / 3
        shifts *= np.random.default_rng(0).choice([-1, 1], starts.shape)
        return any(self._measure_free_runs(starts + s * shifts) > _MAX_SENSITIVITY for s in (1, -1))

    @property
    def can_be_chaotic(self) -> bool:
        """An autonomous system needs three states for that (Poincare and Bendixson)."""
        system = self.model.system
        is_driven = system.inputs or any("t" in rate.variables for rate in system.known)
        return len(system.states) + bool(is_driven) >= 3

    def check(self, is_identified: bool) -> str | None:
        """Why the model cannot be trusted. An identified formula may be randomly forced."""
        chain, error = self.chain, self.reconstruction_error
        noise = np.sqrt(self.variances / chain.scales**2)[chain.is_measured.any(0)].max()
        horizon = math.pi / chain.discretisation.frequency
        if reason := check_short_term_error(self.compute_validation_error(None, horizon), noise):
            return reason
        is_reconstructed = error <= _MAX_RECONSTRUCTION_ERROR
        if not self.is_sensitive if is_reconstructed else is_identified:
            return None
        growth = measure_growth(self.model, chain, self.estimate)
        if self.can_be_chaotic and (is_identified or (error < 10 and growth > _CHAOTIC_GROWTH)):
            return None
        if is_reconstructed:
            return (
                "its free runs leave the data when the model changes within its "
                "uncertainty. Add runs from other initial states."
            )
        return (
            f"its free runs from the runs' initial states differ from the data by "
            f"{min(error, 10):.0%} of a state's spread. Check whether a state or an input is "
            "missing, or add candidates to problem.library.extra."
        )


def _describe_outliers(
    before: Sequence[Run], after: Sequence[Run], names: Sequence[str]
) -> list[str]:
    lines = np.hstack([run.lines for run in before])
    old, new = (np.isfinite(np.vstack([run.states for run in runs])) for runs in (before, after))
    return [
        f"{name} contradicts the model on {describe_lines(lines[mask].tolist())}. "
        "Those readings were left out."
        for name, mask in zip(names, (old & ~new).T, strict=True)
        if mask.any()
    ]


def _get_points(chain: Chain, estimate: Estimate) -> np.ndarray:
    columns = chain.get_columns(estimate.trajectory)[:-1]
    return np.asarray(columns.T[STAGE_COUNT - 1 :: STAGE_COUNT][chain.sample_indices])


def _add_formula(
    discovery: Discovery,
    search: FormulaSearch,
    partitions: Sequence[Sequence[Run]],
    network: TrainedNetwork | None,
) -> _Contender:
    """Set the discovery's candidates, and state whether the data identify the first one."""
    fit = search.best_fit
    contender = _Contender(fit.formula, fit.chain, fit.estimate, validate_formula(fit), fit)
    readings = _get_points(fit.chain, fit.estimate)
    discovery.points = points = fit.formula.remove_offsets(readings.T).T
    rivals = find_rivals(search, points)
    discovery.candidates = [estimate_formula(fit, partitions[1:]), *map(estimate_formula, rivals)]
    discovery.notes += _describe_outliers(partitions[0], fit.chain.runs, search.system.states)
    discovery.metrics["formula_free_run_error"] = contender.compute_validation_error()
    if network and does_network_fit_better(fit, network, points):
        discovery.ambiguity = f"No formula fits as well as the network. {LIBRARY_ADVICE}"
    elif is_close_approximation(search, points):
        discovery.notes.append(
            "The data resolve small effects that no short formula holds. The formula matches the "
            "learned term to 0.5%, but other choices of its minor terms would do so too."
        )
    else:
        discovery.ambiguity = explain_ambiguity(search, rivals, points)
    is_identified = not discovery.ambiguity and fit.has_white_residuals
    if reason := contender.check(is_identified):
        discovery.ambiguity = discovery.ambiguity or f"The best formula fails: {reason}"
    discovery.failure_reason = check_cancellation(fit.formula, points) or reason
    return contender


def _is_network_better(discovery: Discovery, formula: _Contender, network: _Contender) -> bool:
    """An identified formula is the solution. Otherwise the held-out data decide."""
    if not discovery.ambiguity:
        return False
    formula_error = formula.compute_validation_error(len(network.validation.runs))
    is_closer = network.compute_validation_error() < _NETWORK_ADVANTAGE * formula_error
    has_failed = (
        discovery.failure_reason and not formula.reconstruction_error <= _MAX_RECONSTRUCTION_ERROR
    )
    return bool(is_closer or has_failed) and not network.check(False)


@np.errstate(all="ignore")
def conclude_discovery(
    system: System,
    partitions: Sequence[Sequence[Run]],
    discretisation: Discretisation,
    network: TrainedNetwork | None,
    requires_network: bool,
) -> tuple[Discovery, DynamicsPredictor]:
    """Search for a formula on the first of the data's `partitions`, and choose the solution."""
    chain = Chain(partitions[0], discretisation)
    validation_runs = split_runs(partitions[0]).validation
    discovery, contenders = Discovery(np.empty(0), validation_runs, {}, {}), {}
    if network:
        contenders["network"] = contender = _Contender(
            network.model,
            network.chain,
            network.estimate,
            validate_network(network, validation_runs),
        )
        discovery.points = _get_points(network.chain, network.estimate)
        discovery.metrics["test_mse"] = compute_step_error(
            network.model.predictor, *contender.validation
        )
        discovery.metrics["free_run_error"] = contender.compute_validation_error()
    if search := search_formula(system, chain, network.model.evaluate_edges() if network else {}):
        contenders["formula"] = _add_formula(discovery, search, partitions, network)
    elif network:
        discovery.ambiguity = "No formula could be fitted."
    else:
        raise FloatingPointError("problem.known is not finite along the data")
    discovery.paths = {n: c.validation.paths[: len(validation_runs)] for n, c in contenders.items()}
    predictor: DynamicsPredictor
    if network and (
        requires_network
        or not search
        or _is_network_better(discovery, contenders["formula"], contenders["network"])
    ):
        predictor, discovery.unknowns = network.model.predictor, network.unknowns
        discovery.failure_reason = contenders["network"].check(False)
    else:
        (formula, errors, _), discovery.model = discovery.candidates[0], "formula"
        kinds = contenders["formula"].chain.discretisation.interpolations
        known = KnownDynamics(formula.derive_known_rates(), system.learn, kinds)
        terms, scales = formula.derive_learned_terms(), chain.scales.tolist()
        predictor = FormulaPredictor(create_domain(system), known, terms, scales)
        discovery.unknowns = {
            n: (formula.values[n], errors[n]) for n in system.unknowns if n in errors
        }
    solution = contenders[discovery.model]
    discovery.metrics["reconstruction_error"] = solution.reconstruction_error
    deviations = zip(
        system.states, np.sqrt(solution.variances).tolist(), chain.is_measured.any(0), strict=True
    )
    discovery.noise = {
        name: deviation for name, deviation, is_measured in deviations if is_measured
    }
    discovery.extras["conserved"] = find_conserved_sums(
        chain.runs, system.states, solution.variances
    )
    discovery.extras["interpolation"] = dict(
        zip(system.inputs, predictor.known.interpolations, strict=True)
    )
    return discovery, predictor
