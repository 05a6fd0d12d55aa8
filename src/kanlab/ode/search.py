"""The search for a formula's structure, by penalised marginal likelihood.

Around a fitted formula, every candidate term is one column of a linear regression. That ranks many
structures cheaply. The best ones are then fitted in full, and the search moves on from the winner.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kanlab.ode.formula import (
    OFFSET,
    Fit,
    Formula,
    Key,
    Slot,
    Structure,
    fit_formula,
    get_constant_key,
    solve_step,
)
from kanlab.ode.selection import Candidates, SubsetSearch
from kanlab.ode.smoother import Estimate, LinearisedChain, Noise
from kanlab.ode.terms import PROPOSAL_COST, Term, find_degree

MAX_TERMS = 8  # For each learned state.
RIVAL_MARGIN = 8
"""A structure whose score is within this of the best fits comparably: a Bayes factor of 55."""
_DEGREE_COST = 2  # There are more monomials of a higher degree, so each is less likely.
_MAX_ROUNDS = 6
_MAX_SHORT_TERMS = 3
_FITS_PER_ROUND = 5
_SCREENING_MARGIN = 20  # Linearised scores are approximate, so more structures are fitted.


class Member(NamedTuple):
    slot: Slot
    term: Term | None
    """None for an offset."""


class Proposal(NamedTuple):
    score_change: float
    members: list[Member]


def _project_out(basis: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`basis` is orthonormal."""
    return np.asarray(matrix - basis @ (basis.T @ matrix))


def compute_column_basis(matrix: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the columns' span."""
    scaled = matrix / np.linalg.norm(matrix, axis=0).clip(min=1e-300)
    vectors, singular_values, _ = np.linalg.svd(scaled, full_matrices=False)
    return np.asarray(vectors[:, singular_values > 1e-11])


class Regression:
    """A fit's residuals, as a linear function of its parameters and of any further terms."""

    def __init__(self, fit: Fit) -> None:
        self.formula, self.chain = formula, chain = fit.formula, fit.chain
        self.readings = readings = chain.get_columns(fit.estimate.trajectory)
        self.columns = formula.remove_offsets(readings)[:-1]
        self.rates, self.by_states, by_values = formula.linearize(readings)
        self.linearised = LinearisedChain(chain, fit.estimate, self.rates, self.by_states)
        derivatives = self.linearised.propagate_rates(by_values)
        self.residuals, self.jacobian = self.linearised.whiten(derivatives)

    def evaluate_terms(self, terms: Sequence[Term]) -> np.ndarray:
        """The terms, then their derivatives by their constants, at the stages: [3 * nodes, k]."""
        names, count = self.formula.system.variables, self.columns.shape[1]
        outputs = [t.evaluate(names, self.columns, list(t.constants.values())) for t in terms]
        slopes = [slope for output in outputs for slope in output[1 + len(names) :]]
        values = np.empty((len(outputs) + len(slopes), count))
        for index, row in enumerate([*(output[0] for output in outputs), *slopes]):
            values[index] = row
        values[~(abs(values).max(1) < 1e100)] = 0
        return np.ascontiguousarray(values.T)

    def whiten_terms(self, values: np.ndarray, state_index: int) -> np.ndarray:
        derivatives = self.linearised.propagate_terms(values[:, None], [state_index])
        return self.linearised.whiten(derivatives)[1]

    def fit_coefficients(self, formula: Formula) -> Formula:
        """Another formula, whose coefficients are zero, with their least-squares values."""
        rates, _, by_values = formula.linearize(self.readings)
        is_coefficient = np.array([key in formula.terms for key in formula.values], bool)
        columns = np.dstack([rates - self.rates, by_values[..., is_coefficient]])
        derivatives = self.linearised.propagate_rates(np.nan_to_num(columns, posinf=0, neginf=0))
        (residuals, matrix), values = self.linearised.whiten(derivatives), formula.get_values()
        limits = np.full(is_coefficient.sum(), np.inf)
        if np.isfinite(matrix.sum()):
            values[is_coefficient] = solve_step(matrix[:, 1:], residuals + matrix[:, 0], limits)
        return formula.replace_values(values)

    def whiten_offsets(self, indices: Sequence[int]) -> np.ndarray:
        derivatives = self.linearised.propagate_rates(-self.by_states[..., indices])
        return self.linearised.whiten(derivatives)[1]


def _create_formula(parent: Formula, members: Sequence[Member]) -> Formula:
    """With the inner constants of `members`, the unknowns of `parent`, and zero coefficients."""
    values: dict[Key, float] = {name: parent.values[name] for name in parent.system.known_unknowns}
    terms = {slot: term for slot, term in members if term is not None}
    for slot, term in members:
        values[slot] = 0
        for name, value in term.constants.items() if term else ():
            values.setdefault(get_constant_key(slot, terms[slot], name), value)
    return Formula(parent.system, terms, values)


def count_terms(formula: Formula) -> int:
    """In the equation that has the most."""
    return max(Counter(slot.state_index for slot in formula.terms).values(), default=0)


class FormulaSearch:
    """Collects fitted structures. A score is a deviance plus twice the negative log prior."""

    def __init__(self, start: Fit, library: Sequence[Term]) -> None:
        self.system, self.chain, self.library = start.formula.system, start.chain, library
        self.fits: dict[Structure, Fit] = {}
        self.attempts: set[Structure] = set()
        self.is_saturated = False
        """Whether the data resolve more effects than `MAX_TERMS` terms can hold."""
        choice_count = len({term.text for term in library}) * len(self.system.learn)
        # The extended BIC (Chen and Chen, 2008) allows for the size of the library.
        self.term_cost = max(math.log(self.chain.measurement_count * max(choice_count, 1) ** 2), 10)
        used = set[str]().union(*(rate.variables for rate in self.system.known))
        is_measured = zip(self.system.states, self.chain.is_measured.any(0), strict=True)
        # Only known physics can tell a sensor's offset from a shift of the learned terms.
        self.offset_indices = [k for k, (n, flag) in enumerate(is_measured) if flag and n in used]
        self.add_fit(start)

    def get_cost(self, term: Term | None) -> float:
        if term is None:
            return self.term_cost + RIVAL_MARGIN
        constant_count = len(term.constants.keys() - set(self.system.known_unknowns))
        cost = self.term_cost * (1 + constant_count)
        degree = find_degree(term.formula, self.system.variables) or 0
        return cost + PROPOSAL_COST * bool(term.family) + _DEGREE_COST * max(degree - 1, 0)

    @property
    def inflation(self) -> float:
        """Correlated residuals hold less evidence. The closest fit measures that correlation."""
        inflation = min(self.fits.values(), key=lambda fit: fit.deviance).inflation
        return inflation if inflation > 1.5 else 1

    def get_score(self, fit: Fit, inflation: float) -> float:
        terms = fit.formula.terms
        cost = sum(self.get_cost(terms.get(slot)) for slot in fit.formula.structure)
        return fit.deviance / inflation + cost

    def rank_fits(self) -> list[tuple[float, Fit]]:
        """Each fit's score above the best one's, in increasing order."""
        inflation = self.inflation
        scores = [(self.get_score(fit, inflation), fit) for fit in self.fits.values()]
        scores.sort(key=lambda pair: pair[0])
        return [(score - scores[0][0], fit) for score, fit in scores]

    @property
    def best_fit(self) -> Fit:
        return self.rank_fits()[0][1]

    def add_fit(self, fit: Fit | None) -> None:
        if fit is not None and math.isfinite(fit.deviance):
            previous = self.fits.get(fit.formula.structure, fit)
            self.fits[fit.formula.structure] = min(fit, previous, key=lambda fit: fit.deviance)

    def _rank_equation(
        self, regression: Regression, state_index: int, terms: Sequence[Term], values: np.ndarray
    ) -> Iterator[list[Proposal]]:
        """Rankings of one state's terms, with the rest refitted: at the usual and at higher costs.

        While the formula is poor its residuals are correlated, and the usual cost is too low.
        """
        formula, keys = regression.formula, list(regression.formula.values)
        offsets = [Slot(index, OFFSET) for index in self.offset_indices]
        own = {s for s in formula.terms if s.state_index == state_index} | {*offsets}
        own &= formula.structure
        fitted = [s for s in formula.terms if s in own and formula.terms[s].constants]
        variants = [replace(formula.terms[s], constants=formula.get_constants(s)) for s in fitted]
        members = [Member(Slot(state_index, term.text), term) for term in (*variants, *terms)]
        parts = [regression.evaluate_terms(variants), values]
        matrices = [regression.whiten_terms(part, state_index) for part in parts]
        columns = [matrices[0][:, : len(variants)], matrices[1][:, : len(terms)]]
        derivatives = [matrices[0][:, len(variants) :], matrices[1][:, len(terms) :]]
        owners = np.repeat(range(len(members)), [len(t.constants) for t in (*variants, *terms)])
        is_kept = np.arange(len(owners)) - owners.searchsorted(owners) < 2
        members += [Member(slot, None) for slot in offsets]
        columns.append(regression.whiten_offsets(self.offset_indices))

        def is_own(key: Key) -> bool:
            if isinstance(key, str):
                users = {slot for slot, term in formula.terms.items() if key in term.constants}
                return key not in self.system.known_unknowns and users <= own
            return (key if isinstance(key, Slot) else key[0]) in own

        basis = compute_column_basis(regression.jacobian[:, [not is_own(key) for key in keys]])
        own_values = np.array([formula.values[key] * (key in own) for key in keys])
        target = regression.jacobian @ own_values - regression.residuals
        slots = list(dict.fromkeys(member.slot for member in members))
        labels = dict(zip(slots, range(len(slots)), strict=True))
        matrix = np.hstack(columns)
        projected = _project_out(basis, matrix)
        projected *= np.linalg.norm(projected, axis=0) > 1e-9 * np.linalg.norm(matrix, axis=0)
        inflation, row_count = self.inflation, len(target)
        candidates = Candidates(
            _project_out(basis, target),
            projected,
            _project_out(basis, np.hstack(derivatives)[:, is_kept]),
            owners[is_kept],
            np.array([self.get_cost(member.term) for member in members]),
            np.array([labels[member.slot] for member in members]),
        )
        # Residuals below the noise floor are no evidence.
        min_error = max(row_count - regression.residuals @ regression.residuals, 1e-6 * row_count)
        search = SubsetSearch(candidates, row_count / inflation, min_error)
        first_indices: dict[Slot, int] = {}
        for index, member in enumerate(members):
            first_indices.setdefault(member.slot, index)
        current = frozenset(first_indices[slot] for slot in own)
        core = [k for k in first_indices.values() if not getattr(members[k].term, "family", "")]
        search.search(core, current, MAX_TERMS)
        for cost_factor in (1, 4, 16):
            ranked = search.rank(
                2 * _FITS_PER_ROUND if cost_factor == 1 else 1, MAX_TERMS, cost_factor
            )
            best_score = search.get_score(ranked[0])
            yield [
                Proposal(
                    search.get_score(subset) - best_score, [members[k] for k in sorted(subset)]
                )
                for subset in ranked
            ]

    def _propose_structures(
        self, regression: Regression, terms: Sequence[Term]
    ) -> list[list[Member]]:
        """The combinations of each equation's best terms, then changes to one equation."""
        values = regression.evaluate_terms(terms)
        rankings = [
            list(self._rank_equation(regression, k, terms, values)) for k in self.system.learn
        ]
        best_by_cost = [
            [ranking[0].members for ranking in row] for row in zip(*rankings, strict=True)
        ]
        combinations = [(0.0, parts) for parts in best_by_cost]
        formula = regression.formula
        current = [
            [
                Member(slot, replace(term, constants=formula.get_constants(slot)))
                for slot, term in formula.terms.items()
                if slot.state_index == k
            ]
            for k in self.system.learn
        ]
        for index, (ranking, *_) in enumerate(rankings):
            for score_change, members in ranking:
                others = best_by_cost[0] if score_change else current
                combinations.append(
                    (score_change, [*others[:index], members, *others[index + 1 :]])
                )
        return [
            [member for part in parts for member in part]
            for score_change, parts in sorted(combinations, key=lambda item: item[0])
            if score_change < _SCREENING_MARGIN
        ]

    def _fit_neighbours(self, parent: Fit, terms: Sequence[Term]) -> None:
        regression, remaining_count = Regression(parent), _FITS_PER_ROUND + len(self.system.learn)
        for members in self._propose_structures(regression, terms):
            structure = frozenset(member.slot for member in members)
            # A part of the parent is worth another fit, since the parent provides a better start.
            is_new = structure not in self.attempts or structure < parent.formula.structure
            if not (is_new and remaining_count):
                continue
            self.attempts.add(structure)
            remaining_count, inflation = remaining_count - 1, self.inflation
            formula = regression.fit_coefficients(_create_formula(parent.formula, members))
            cost = sum(self.get_cost(member.term) for member in members)
            margin = RIVAL_MARGIN + PROPOSAL_COST * any(t.family for t in formula.terms.values())
            cutoff = inflation * (self.get_score(self.best_fit, inflation) + margin - cost)
            self.add_fit(fit_formula(formula, self.chain, parent.estimate, cutoff=cutoff))

    @np.errstate(all="ignore")
    def explore(self, terms: Sequence[Term]) -> None:
        """Search from the best fit until its neighbourhood holds nothing better."""
        for _ in range(_MAX_ROUNDS if self.system.learn else 0):
            self._fit_neighbours(parent := self.best_fit, terms)
            if self.best_fit is parent:
                break

    @np.errstate(all="ignore")
    def escape_local_optimum(self, terms: Sequence[Term]) -> None:
        """Try the other mode of the noise, and a long formula's equations with fast relaxation.

        The linearisation follows the current formula's dynamics, and can misjudge other ones.
        """
        best = self.best_fit
        trajectory, noise = best.estimate
        squares = np.square(trajectory[:, -1]).mean(0)
        variances = noise.constant + noise.proportional * squares
        drift = noise.process * np.vecdot(self.chain.steps, self.chain.sample_intervals)
        if (drift > variances)[self.chain.is_measured.any(0)].any():
            noise = Noise(1e-8 * noise.process, noise.constant + 0.1 * drift, noise.proportional)
            estimate, cutoff = Estimate(trajectory, noise), best.deviance
            self.add_fit(fit_formula(best.formula, self.chain, estimate, cutoff=cutoff))
        if count_terms(best.formula) > _MAX_SHORT_TERMS:
            process = (0.03 * self.chain.scales * self.chain.discretisation.frequency) ** 2
            noise = best.estimate.noise._replace(process=process)
            self._fit_neighbours(replace(best, estimate=Estimate(trajectory, noise)), terms)
        if self.best_fit is not best:
            self.explore(terms)
