"""The formula of one seed's data: the search, with the noise model and the grid adapted to it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter

from kanlab.ode.chain import Chain
from kanlab.ode.formula import Fit, Formula, compute_standard_errors, fit_formula, solve_step
from kanlab.ode.free_runs import compute_squared_errors, simulate_formula
from kanlab.ode.method import EstimatedFormula
from kanlab.ode.preparation import estimate_without_terms, select_interpolations
from kanlab.ode.runs import Run
from kanlab.ode.search import MAX_TERMS, FormulaSearch, Regression, count_terms
from kanlab.ode.smoother import Estimate, Noise, fit_trajectory, measure_growth
from kanlab.ode.system import System
from kanlab.ode.terms import Term, create_library_term, find_degree, propose_terms, vary_unknowns

_OUTLIER_THRESHOLD = 5  # Standard deviations of a leave-one-out residual.
_OUTLIER_WINDOW = 15
_MAX_REFINEMENT = 8
_MAX_MEMORY = 1e-3  # The part of a perturbation that remains after half a run.
_MAX_OUTPUT_ERROR = 0.1
_MAX_ALIASED_LEVELS = 3
_MAX_ADAPTATIONS = 4


def refit_formula(fit: Fit, chain: Chain) -> Fit | None:
    """The same structure on another chain, whose runs are parts of the fit's."""
    trajectory = chain.transfer_trajectory(fit.chain, fit.estimate.trajectory)
    return fit_formula(fit.formula, chain, Estimate(trajectory, fit.estimate.noise))


@np.errstate(all="ignore")
def _remove_outliers(fit: Fit) -> Chain | None:
    """The chain without the measurements that their neighbours and the model contradict.

    This is the likelihood of a mixture of the Gaussian noise and a broad outlier distribution.
    """
    chain, linearised = fit.chain, Regression(fit).linearised
    scores = linearised.smooth(np.zeros((3 * len(chain.steps), len(chain.scales))))[1]
    sizes = np.nan_to_num(abs(scores[2]) / np.sqrt(scores[3]))[chain.sample_indices]
    # Outliers inflate the fitted variance, but not the median. Tiny residuals are never outliers.
    medians = [np.median(column[column > 0]) if column.any() else 1 for column in sizes.T]
    deviations = np.clip(np.array(medians) / 0.6745, 0.3, 1)
    # Large residuals in sequence are a misfit of the model.
    local_medians = median_filter(sizes, _OUTLIER_WINDOW, axes=0, mode="mirror")
    deviations = np.maximum(deviations, local_medians / 0.6745)
    is_largest = sizes >= maximum_filter1d(sizes, 3, axis=0)
    if not (is_outlier := is_largest & (sizes > _OUTLIER_THRESHOLD * deviations)).any():
        return None
    masks = np.split(is_outlier, np.cumsum([len(run.times) for run in chain.runs])[:-1])
    pairs = zip(chain.runs, masks, strict=True)
    runs = [run._replace(states=np.where(mask, np.nan, run.states)) for run, mask in pairs]
    return Chain(runs, chain.discretisation)


def _refine_grid(fit: Fit) -> Fit | None:
    """The fit with half the step size, if that changes it by more than a standard error."""
    refinement = 2 * fit.chain.discretisation.refinement
    if refinement > _MAX_REFINEMENT:
        return None
    if not (finer := refit_formula(fit, fit.chain.rediscretise(refinement=refinement))):
        return None
    change = finer.jacobian @ (finer.formula.get_values() - fit.formula.get_values())
    return finer if change @ change > finer.inflation else None


def _adapt_chain(fit: Fit) -> Fit:
    """Drop outliers, and choose the inputs' interpolation and the step size for this formula."""
    for _ in range(_MAX_ADAPTATIONS):
        chain = _remove_outliers(fit)
        if not (other := chain and fit_formula(fit.formula, chain, fit.estimate)):
            break
        fit = other
    fit = select_interpolations(fit)
    return _refine_grid(fit) or fit


def _drop_aliased_terms(terms: Sequence[Term], system: System, chain: Chain) -> list[Term]:
    """An input with m levels makes its powers from m on, and any proposed function of it, equal
    to a polynomial of lower degree. The lower degree is taken."""
    inputs = np.vstack([run.inputs for run in chain.runs])
    for name, values in zip(system.inputs, inputs.T, strict=True):
        if (count := len(np.unique(values[np.isfinite(values)]))) <= _MAX_ALIASED_LEVELS:
            degrees = [(term, find_degree(term.formula, (name,))) for term in terms]
            terms = [t for t, d in degrees if (not t.family if d is None else d < count)]
    return list(terms)


def _convert_to_output_error(fit: Fit) -> Fit | None:
    """Minimise the error of the free runs. None unless they already follow the data."""
    chain, (trajectory, noise) = fit.chain, fit.estimate
    paths = simulate_formula(fit.formula, chain, trajectory[chain.is_start, -1])
    variances = np.nan_to_num(compute_squared_errors(chain.runs, paths), posinf=np.inf)
    if not (variances < (_MAX_OUTPUT_ERROR * chain.scales) ** 2).all():
        return None
    noise = Noise(0 * noise.process, variances, 0 * noise.proportional)
    chain = chain.rediscretise(is_output_error=True)
    return fit_formula(fit.formula, chain, Estimate(trajectory, noise))


def _approximate_with_library(search: FormulaSearch, library: Sequence[Term]) -> FormulaSearch:
    """Precise measurements of a real system resolve more small effects than a formula can hold.

    Proposed terms would only imitate them. If the system forgets its past, those effects do not
    accumulate like process noise, so the free runs themselves are fitted.
    """
    fits = (fit for _, fit in search.rank_fits() if not fit.formula.has_proposals)
    start = select_interpolations(next(fits))
    if measure_growth(start.formula, start.chain, start.estimate) < _MAX_MEMORY:
        start = _convert_to_output_error(start) or start
    search = FormulaSearch(start, library)
    search.explore(library)
    search.is_saturated = True
    return search


def search_formula(
    system: System, chain: Chain, edges: Mapping[str, tuple[np.ndarray, np.ndarray]]
) -> FormulaSearch | None:
    """Search the library, then the proposed terms too. None if the known rates are not finite.

    `edges` are a KAN's edge functions, as `propose_terms` takes them.
    """
    library = [
        variant
        for text, formula in system.library.items()
        for variant in vary_unknowns(create_library_term(text, formula, system.unknowns))
    ]
    library = _drop_aliased_terms(library, system, chain)
    empty, estimate = Formula.create_empty(system), estimate_without_terms(system, chain)
    # With terms still to find, this first iterate only provides a linearisation.
    start = fit_formula(empty, chain, estimate, max_iterations=1 if system.learn else 100)
    if start is None:
        return None
    search = FormulaSearch(
        replace(start, formula=empty, estimate=estimate) if system.learn else start, library
    )
    search.explore(library)
    search.escape_local_optimum(library)
    terms = library
    if system.proposes_terms and system.learn:
        columns = chain.get_columns(search.best_fit.estimate.trajectory)[:-1]
        formulas = set(system.library.values())
        proposals = _drop_aliased_terms(
            propose_terms(system.variables, columns, edges), system, chain
        )
        terms = library + [term for term in proposals if term.formula not in formulas]
        search.explore(terms)
    if count_terms(search.best_fit.formula) >= MAX_TERMS:
        return _approximate_with_library(search, library)
    for _ in range(_MAX_ADAPTATIONS):
        best = search.best_fit
        if (adapted := _adapt_chain(best)) is best:
            break
        search = FormulaSearch(adapted, library)
        search.explore(terms)
    return search


def _estimate_trajectory(fit: Fit, chain: Chain) -> Estimate:
    """On other runs, under the fit's formula and noise levels."""
    trajectory = chain.interpolate_measurements()
    if not chain.is_measured.any(0).all():
        trajectory = estimate_without_terms(fit.formula.system, chain).trajectory
    return fit_trajectory(fit.formula, chain, Estimate(trajectory, fit.estimate.noise), 1)


def _refine_on_all_runs(
    fit: Fit, partitions: Sequence[Sequence[Run]]
) -> tuple[Formula, np.ndarray]:
    """Gauss-Newton steps on the fit's runs and the others, in the memory of one partition.

    Returns the formula, and a matrix with the same normal equations as its Jacobian.
    """
    formula, chains = fit.formula, [Chain(runs, fit.chain.discretisation) for runs in partitions]
    estimates = [fit.estimate, *(_estimate_trajectory(fit, chain) for chain in chains)]
    for _ in range(3 if np.isfinite(formula.get_step_limits()).any() else 2):
        triangles = []
        for index, chain in enumerate([fit.chain, *chains]):
            regression = Regression(
                replace(fit, formula=formula, chain=chain, estimate=estimates[index])
            )
            rows = np.column_stack([regression.jacobian, regression.residuals])
            # No residual counts for more than one at the outlier threshold.
            rows /= np.maximum(1, abs(rows[:, -1:]) / _OUTLIER_THRESHOLD)
            triangles += [np.linalg.qr(rows, "r")] if np.isfinite(rows).all() else []
            unchanged = np.zeros(regression.by_states.shape[:2])
            trajectory = regression.linearised.update_trajectory(unchanged)
            estimates[index] = Estimate(trajectory, fit.estimate.noise)
        matrix = np.vstack(triangles)
        step = solve_step(matrix[:, :-1], matrix[:, -1], formula.get_step_limits())
        formula = formula.replace_values(formula.get_values() + step)
    return formula, matrix[:, :-1]


def estimate_formula(fit: Fit, other_partitions: Sequence[Sequence[Run]] = ()) -> EstimatedFormula:
    """The parameters and their standard errors, from the fit's runs and any further ones."""
    formula, matrix, values = fit.formula, fit.jacobian, fit.formula.values
    if other_partitions and values:
        formula, matrix = _refine_on_all_runs(fit, other_partitions)
    count = len(fit.residuals)
    factor = np.sqrt(fit.inflation * count / max(1, count - len(values) - 2))
    errors = factor * compute_standard_errors(matrix)
    resolutions = 1 / np.linalg.norm(matrix, axis=0).clip(min=1e-300)
    return EstimatedFormula(
        formula,
        dict(zip(formula.values, errors.tolist(), strict=True)),
        dict(zip(formula.values, resolutions.tolist(), strict=True)),
    )
