"""Whether the data identify the best formula, and if not, which data would."""

import math
from collections.abc import Sequence

import numpy as np

from kanlab.expressions.graph import compile_program
from kanlab.ode.formula import Fit, Formula, Slot, compute_standard_errors
from kanlab.ode.method import create_scoring_points
from kanlab.ode.search import (
    MAX_TERMS,
    RIVAL_MARGIN,
    FormulaSearch,
    Regression,
    compute_column_basis,
)
from kanlab.ode.terms import PROPOSAL_COST, find_degree

LIBRARY_ADVICE = "Look at the learned surface, and add candidates to problem.library.extra."
_MAX_RIVALS = 5
_EXTENSION_MARGIN = 2  # For a rival that only adds to the best formula, or leaves the library.
_MIN_PROPOSAL_GAIN, _MIN_DISAGREEMENT = 5, 0.1
_MAX_TERMS_WITH_CONSTANTS, _MAX_CANCELLATION = 3, 20
_MIN_OWN_FRACTION = 0.15  # Of a proposed term: the part that the other terms cannot reproduce.
_MINOR_FRACTION, _MIN_SATURATING_COUNT = 0.005, 3000
_MAX_HIDDEN_FRACTION = 0.5  # Of a learned term: the size of a term that the data cannot exclude.


def _list_families(formula: Formula) -> set[Slot]:
    """The structure, with each proposed term under the name of its family."""
    families = {slot: term.family or slot.text for slot, term in formula.terms.items()}
    return {slot._replace(text=families.get(slot, slot.text)) for slot in formula.structure}


def _has_inner_constants(formula: Formula) -> bool:
    return any(term.family and term.constants for term in formula.terms.values())


def _find_approximation(formula: Formula, points: np.ndarray) -> str | None:
    """A sign that the formula only approximates a function that is not among the candidates."""
    system = formula.system
    degrees = {text: find_degree(term, system.variables) for text, term in system.library.items()}
    monomials = {text for text, degree in degrees.items() if degree is not None}
    sizes = _compute_rms(evaluate_learned_terms(formula, points))
    for index, size in zip(system.learn, sizes, strict=True):
        slots = [slot for slot in formula.terms if slot.state_index == index]
        if len(monomials) > 3 and monomials <= {slot.text for slot in slots} and "1" in monomials:
            return f"{system.states[index]}' uses every monomial"
        values = np.transpose([_evaluate_term(formula, slot, points) for slot in slots])
        for k, term in enumerate(formula.terms[slot] for slot in slots):
            others, own_size = np.delete(values, k, 1), _compute_rms(values[:, k])
            remainder = values[:, k] - others @ np.linalg.lstsq(others, values[:, k])[0]
            is_offset = len(slots) > 2 and _compute_rms(remainder) < _MIN_OWN_FRACTION * own_size
            if term.constants:
                is_offset |= len(slots) > _MAX_TERMS_WITH_CONSTANTS
                is_offset |= own_size > _MAX_CANCELLATION * size
            if term.family and is_offset:
                return f"{system.states[index]}' needs several terms that offset a proposed one"
    return None


def _evaluate_term(formula: Formula, slot: Slot, points: np.ndarray) -> np.ndarray:
    """One term with its coefficient, at points [n, variables]."""
    constants = list(formula.get_constants(slot).values())
    values = formula.terms[slot].evaluate(formula.system.variables, points.T, constants)[0]
    return np.broadcast_to(formula.values[slot] * values, len(points))


def is_close_approximation(search: FormulaSearch, points: np.ndarray) -> bool:
    """Whether a saturated search's best formula differs from its rivals only in minor effects."""
    if not search.is_saturated or search.chain.measurement_count < _MIN_SATURATING_COUNT:
        return False
    expected = evaluate_learned_terms(search.best_fit.formula, points)
    differences = [
        evaluate_learned_terms(f.formula, points) - expected for f in find_rivals(search, points)
    ]
    return all(
        (_compute_rms(d) < _MINOR_FRACTION * _compute_rms(expected)).all() for d in differences
    )


def find_rivals(search: FormulaSearch, points: np.ndarray) -> list[Fit]:
    """The other structures that fit comparably, best first."""
    (_, best), *others = search.rank_fits()
    rivals = []
    for margin, fit in others:
        is_extension = _list_families(fit.formula) >= _list_families(best.formula)
        is_extension &= len(fit.formula.values) > len(best.formula.values)
        leaves_library = fit.formula.has_proposals and not best.formula.has_proposals
        limit: float = _EXTENSION_MARGIN if is_extension or leaves_library else RIVAL_MARGIN
        if leaves_library and len(fit.formula.values) <= len(best.formula.values):
            # It has no more parameters, so only the prior against proposals holds it back.
            gain = (best.deviance - fit.deviance) / search.inflation
            is_distinct = (
                gain > -2
                and _measure_disagreement(best.formula, fit.formula, points)[0].max()
                > _MIN_DISAGREEMENT
            )
            limit = math.inf if gain > _MIN_PROPOSAL_GAIN or is_distinct else limit
        elif _has_inner_constants(best.formula) and not is_extension:
            limit += PROPOSAL_COST  # The true term may be in no family, and close to several.
        if margin < limit:
            rivals.append(fit)
    return rivals[:_MAX_RIVALS]


def evaluate_learned_terms(formula: Formula, points: np.ndarray) -> np.ndarray:
    """At points [n, variables], as [n, len(learn)]."""
    terms = tuple(formula.derive_learned_terms())
    return np.asarray(compile_program(terms, formula.system.variables)(points))


def _compute_rms(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(np.square(values).mean(0)))


@np.errstate(all="ignore")
def find_hidden_term(search: FormulaSearch) -> tuple[Slot, float] | None:
    """The library term that could be largest without being detected, if that size is material.

    The size is three standard errors of the term, relative to the learned term.
    """
    fit, system = search.best_fit, search.system
    regression, terms = Regression(fit), list({t.text: t for t in search.library[::-1]}.values())
    values = regression.evaluate_terms(terms)[:, : len(terms)]
    is_unknown = [key in system.known_unknowns for key in fit.formula.values]
    basis = compute_column_basis(regression.jacobian)
    known_basis = compute_column_basis(regression.jacobian[:, is_unknown])
    learned = _compute_rms(evaluate_learned_terms(fit.formula, regression.columns.T))
    typical_rates = fit.chain.scales * fit.chain.discretisation.frequency
    sizes = {}
    for index, size in zip(system.learn, learned, strict=True):
        columns = regression.whiten_terms(values, index)
        norms, beside_unknowns, beside_formula = (
            np.linalg.norm(columns - part @ (part.T @ columns), axis=0)
            for part in (basis[:, :0], known_basis, basis)
        )
        bounds = 3 * math.sqrt(search.inflation) * _compute_rms(values) / beside_formula
        for term, bound, is_new in zip(terms, bounds, beside_unknowns > 1e-6 * norms, strict=True):
            if is_new and (slot := Slot(index, term.text)) not in fit.formula.terms:
                sizes[slot] = float(bound / (size or typical_rates[index]))
    largest = max(sizes.items(), key=lambda item: item[1], default=None)
    return largest if largest and largest[1] > _MAX_HIDDEN_FRACTION else None


@np.errstate(all="ignore")
def _measure_disagreement(
    best: Formula, rival: Formula, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The formulas' relative difference [m] at probes [m, variables] around the data's range."""
    low, high = points.min(0), points.max(0)
    probes = (low + high) / 2 + 0.65 * (high - low) * create_scoring_points(len(low), 20)
    probes = np.where(low >= 0, np.maximum(probes, low / 2), probes)
    expected = evaluate_learned_terms(best, probes)
    sizes = np.maximum(abs(expected), _compute_rms(evaluate_learned_terms(best, points))) + 1e-300
    differences = abs(evaluate_learned_terms(rival, probes) - expected) / sizes
    return np.nan_to_num(differences, posinf=0).max(1), probes


def describe_separating_data(best: Formula, rivals: Sequence[Formula], points: np.ndarray) -> str:
    differences, probes = zip(
        *(_measure_disagreement(best, r, points) for r in rivals), strict=True
    )
    point = probes[0][np.minimum(differences, 10).mean(0).argmax()]
    location = ", ".join(
        f"{n} = {x:.3g}" for n, x in zip(best.system.variables, point, strict=True)
    )
    return f"They differ most near {location}, so a run through that region would separate them."


def explain_ambiguity(
    search: FormulaSearch, rivals: Sequence[Fit], points: np.ndarray
) -> str | None:
    """Why the search's best formula is not identified. None if it is."""
    best, states = search.best_fit, search.system.states
    if rivals:
        advice = describe_separating_data(best.formula, [fit.formula for fit in rivals], points)
        return f"Other structures fit the data comparably. {advice}"
    if not search.system.learn:
        return None
    if search.is_saturated:
        return f"The data need more than {MAX_TERMS} terms for one state. {LIBRARY_ADVICE}"
    is_term = [not isinstance(key, str) for key in best.formula.values]
    if not np.isfinite(compute_standard_errors(best.jacobian)[is_term]).all():
        return "The data do not determine all its constants. Add runs from other initial states."
    if sign := _find_approximation(best.formula, points):
        return f"The best formula is probably an approximation: {sign}. {LIBRARY_ADVICE}"
    if hidden := find_hidden_term(search):
        slot, size = hidden
        return (
            f"The data cannot exclude a further term {slot.text} in {states[slot.state_index]}', "
            f"of {min(size, 10):.0%} of the formula's size. Add runs from other initial states, "
            "or remove that candidate from problem.library."
        )
    return None
