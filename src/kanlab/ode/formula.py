"""A formula for the learned terms, and its maximum-likelihood fit to a chain."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kanlab.expressions.graph import ZERO, Expr, compile_program
from kanlab.ode.chain import Chain
from kanlab.ode.smoother import Estimate, LinearisedChain
from kanlab.ode.system import System
from kanlab.ode.terms import Term, compile_with_gradient

OFFSET = "<offset>"
_MAX_WHITE_INFLATION, _MAX_WHITE_CORRELATION = 3, 0.3
_BLOCK_COUNT = 32
_TOLERANCE = 0.1  # Of the deviance.


class Slot(NamedTuple):
    """A term in the rate of a state, or with the text `OFFSET`, the offset of a state's sensor."""

    state_index: int
    text: str


type Structure = frozenset[Slot]
type Key = str | Slot | tuple[Slot, str]
"""A parameter: an unknown, a coefficient or offset, or a proposed term's own constant."""


def get_constant_key(slot: Slot, term: Term, name: str) -> Key:
    return (slot, name) if term.family else name


@dataclass(frozen=True, eq=False)
class Formula:
    system: System
    terms: Mapping[Slot, Term]
    values: Mapping[Key, float]

    @classmethod
    def create_empty(cls, system: System) -> Formula:
        """The known rates alone."""
        return cls(system, {}, {name: system.unknowns[name] for name in system.known_unknowns})

    @property
    def structure(self) -> Structure:
        return frozenset(key for key in self.values if isinstance(key, Slot))

    @property
    def has_proposals(self) -> bool:
        return any(term.family for term in self.terms.values())

    @property
    def offsets(self) -> np.ndarray:
        """What each state's sensor reads too high."""
        return np.array(
            [self.values.get(Slot(k, OFFSET), 0) for k in range(len(self.system.states))]
        )

    def get_values(self) -> np.ndarray:
        return np.array(list(self.values.values()), float)

    def replace_values(self, values: np.ndarray) -> Formula:
        return replace(self, values=dict(zip(self.values, values.tolist(), strict=True)))

    def get_constants(self, slot: Slot) -> dict[str, float]:
        term = self.terms[slot]
        return {name: self.values[get_constant_key(slot, term, name)] for name in term.constants}

    def derive_known_rates(self) -> list[Expr]:
        unknowns = {name: self.values[name] for name in self.system.known_unknowns}
        return [rate.substitute(unknowns) for rate in self.system.known]

    def derive_learned_terms(self) -> list[Expr]:
        sums = dict.fromkeys(self.system.learn, ZERO)
        for slot, term in self.terms.items():
            formula = term.formula.substitute(self.get_constants(slot))
            sums[slot.state_index] += self.values[slot] * formula
        return list(sums.values())

    def compute_known_rates(self, columns: np.ndarray) -> np.ndarray:
        """At [variables + 1, n], as [n, d]."""
        unknowns = self.system.known_unknowns
        program = compile_program(self.system.known, (*self.system.names, *unknowns))
        rates = program.evaluate_columns(
            [*columns, *(np.float64(self.values[n]) for n in unknowns)]
        )
        return np.stack(np.broadcast_arrays(*rates, columns[0])[:-1], 1)

    def remove_offsets(self, columns: np.ndarray) -> np.ndarray:
        """From the sensors' readings to the states, in columns [variables + 1, n]."""
        return columns - np.pad(self.offsets, (0, len(columns) - len(self.system.states)))[:, None]

    def linearize(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At readings [variables + 1, n]: the rates [n, d], and their derivatives by the states
        [n, d, d] and by `values` [n, d, len(values)]."""
        system, size, count = self.system, len(self.system.states), columns.shape[1]
        indices = {key: index for index, key in enumerate(self.values)}
        rates, by_states = np.zeros((size, count)), np.zeros((size, size, count))
        by_values, columns = np.zeros((size, len(indices), count)), self.remove_offsets(columns)
        unknowns = system.known_unknowns
        arguments = [*columns, *(np.float64(self.values[name]) for name in unknowns)]
        for row, rate in enumerate(system.known):
            program = compile_with_gradient(rate, (*system.names, *unknowns))
            rates[row], *slopes = program.evaluate_columns(arguments)
            for column in range(size):
                by_states[row, column] = slopes[column]
            for name, slope in zip(unknowns, slopes[len(columns) :], strict=True):
                by_values[row, indices[name]] = slope
        for slot, term in self.terms.items():
            row = slot.state_index
            coefficient = self.values[slot]
            constants = self.get_constants(slot)
            value, *slopes = term.evaluate(system.variables, columns[:-1], list(constants.values()))
            rates[row] += coefficient * value
            by_values[row, indices[slot]] = value
            for column in range(size):
                by_states[row, column] += coefficient * slopes[column]
            for name, slope in zip(constants, slopes[len(columns) - 1 :], strict=True):
                by_values[row, indices[get_constant_key(slot, term, name)]] += coefficient * slope
        for slot in self.structure - self.terms.keys():
            by_values[:, indices[slot]] = -by_states[:, slot.state_index]
        return tuple(np.moveaxis(part, -1, 0).copy() for part in (rates, by_states, by_values))  # type: ignore[return-value]

    def get_step_limits(self) -> np.ndarray:
        """The largest change of each of `values` for which the linearisation is trusted."""
        min_steps: dict[Key, float] = {}
        for name in self.system.known_unknowns:
            if any(name in rate.derivative(name).variables for rate in self.system.known):
                min_steps[name] = 0.05 * abs(self.system.unknowns[name]) or 1
        for slot, term in self.terms.items():
            min_steps |= {get_constant_key(slot, term, n): s for n, s in term.min_steps.items()}
        return np.array([abs(v) / 2 + min_steps.get(k, math.inf) for k, v in self.values.items()])


def solve_step(jacobian: np.ndarray, residuals: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """The Gauss-Newton step, with each component that exceeds its limit fixed at that limit."""
    norms = np.linalg.norm(jacobian, axis=0).clip(min=1e-300)
    step, is_free = np.zeros(len(limits)), np.ones(len(limits), bool)
    while is_free.any():
        target = -residuals - jacobian @ np.where(is_free, 0, step)
        scaled = np.linalg.lstsq(jacobian[:, is_free] / norms[is_free], target, rcond=1e-11)[0]
        step[is_free] = scaled / norms[is_free]
        if not (is_excessive := abs(step) > limits).any():
            break
        step, is_free = step.clip(-limits, limits), is_free & ~is_excessive
    return step


@dataclass(frozen=True, eq=False)
class Fit:
    formula: Formula
    chain: Chain
    estimate: Estimate
    deviance: float
    """-2 log(likelihood), up to a constant of the chain."""
    residuals: np.ndarray
    jacobian: np.ndarray
    """By `formula.values`. Both have unit variance, and one row for each measurement."""

    @cached_property
    def inflation(self) -> float:
        """The variance of an estimate between blocks of data, relative to white residuals."""
        return estimate_inflation(self.residuals, self.jacobian)

    @property
    def has_white_residuals(self) -> bool:
        """Over long blocks of data, and between consecutive measurements of each state."""
        state_indices = np.nonzero(self.chain.is_measured)[1]
        series = [self.residuals[state_indices == k] for k in np.unique(state_indices)]
        return self.inflation < _MAX_WHITE_INFLATION and all(
            r[1:] @ r[:-1] <= (_MAX_WHITE_CORRELATION + 2 / math.sqrt(len(r))) * (r @ r)
            for r in series
        )


def compute_standard_errors(jacobian: np.ndarray) -> np.ndarray:
    """For residuals of unit variance. Infinite for a parameter that they do not determine."""
    norms = np.linalg.norm(jacobian, axis=0).clip(min=1e-300)
    _, singular_values, vectors = np.linalg.svd(np.linalg.qr(jacobian / norms, "r"))
    singular_values = np.pad(singular_values, (0, len(norms) - len(singular_values)))
    variances = np.square(vectors.T / singular_values.clip(min=1e-15)).sum(1)
    return np.where(variances < 1e22, np.sqrt(variances) / norms, np.inf)


def estimate_inflation(residuals: np.ndarray, jacobian: np.ndarray) -> float:
    """At least 1. It exceeds that if the residuals are correlated."""
    if not jacobian.size:
        jacobian = np.ones((len(residuals), 1))
    basis = np.linalg.qr(jacobian)[0]
    starts = np.linspace(0, len(residuals), min(_BLOCK_COUNT, len(residuals)), False).astype(int)
    scores = np.add.reduceat(basis * residuals[:, None], starts)
    return max(1, float(np.square(scores).sum()) / basis.shape[1])


@np.errstate(all="ignore")
def fit_formula(
    formula: Formula,
    chain: Chain,
    estimate: Estimate,
    *,
    max_iterations: int = 20,
    cutoff: float = math.inf,
    noise_rounds: int = 2,
) -> Fit | None:
    """Maximise the likelihood over the parameters, the trajectory and the noise levels.

    Args:
        estimate: The initial trajectory and noise.
        cutoff: Stop early once the deviance is not going to fall below this.
        noise_rounds: Updates of the noise levels per iteration.

    Returns:
        The last iterate, or None if the formula is not finite on the way.
    """
    exponents, fit, limits = np.zeros(len(chain.scales)), None, formula.get_step_limits()
    deviance = math.inf
    for iteration in range(max_iterations):
        rates, by_states, by_values = formula.linearize(chain.get_columns(estimate.trajectory))
        linearised = LinearisedChain(chain, estimate, rates, by_states)
        derivatives = linearised.propagate_rates(by_values)
        for remaining_rounds in range(noise_rounds, -1, -1):
            residuals, jacobian = linearised.whiten(derivatives)
            if not np.isfinite(residuals.sum() + jacobian.sum()):
                return None
            step = solve_step(jacobian, residuals, limits)
            rate_changes = by_values @ step
            if remaining_rounds:
                linearised.update_noise(rate_changes, exponents)
        previous, residuals = deviance, residuals + (change := jacobian @ step)
        deviance = float(residuals @ residuals) + linearised.compute_log_determinant()
        estimate = Estimate(linearised.update_trajectory(rate_changes), linearised.noise)
        formula = formula.replace_values(formula.get_values() + step)
        limits = formula.get_step_limits() if np.isfinite(limits).any() else limits
        # `deviance` is a prediction, and a long step has not yet confirmed it.
        fit = Fit(formula, chain, estimate, deviance + float(change @ change), residuals, jacobian)
        gain = abs(previous - deviance)
        if max(gain, fit.deviance - deviance) < _TOLERANCE or (
            iteration > 1 and deviance - 4 * gain > cutoff
        ):
            break
    return fit
