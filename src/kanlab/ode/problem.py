"""A discovery problem's YAML, parsed and checked."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, FiniteFloat

from kanlab.config.validation import NonNegative, validate_arguments
from kanlab.core.method import Method
from kanlab.core.problem import Assessment, Criteria, Problem
from kanlab.core.solution import Solution
from kanlab.errors import UserError, suggest_name
from kanlab.expressions.graph import Expr
from kanlab.expressions.parser import Formula, Scope
from kanlab.geometry.coordinates import Function
from kanlab.ode.assessment import assess_discovery
from kanlab.ode.method import DiscoveryMethod
from kanlab.ode.preparation import compute_known_frequency
from kanlab.ode.runs import Run, estimate_frequency
from kanlab.ode.system import System
from kanlab.ode.truth import GroundTruth, Simulation
from kanlab.ode.validation import UNITS_ADVICE
lazy from kanlab.ode.table import MeasuredTable, read_table

MAX_STATES, MAX_UNKNOWNS, MAX_CANDIDATES = 50, 100, 1000
_MAX_FREQUENCY_RATIO = 30


@dataclass(frozen=True, kw_only=True)
class Library:
    degree: Annotated[int, Field(ge=0, le=20)] | None = 3
    extra: list[str] | None = None
    propose: bool = True

    def parse_candidates(self, states: list[str], terms: int, scope: Scope) -> dict[str, Expr]:
        count = len(self.extra or ()) + (
            0 if self.degree is None else math.comb(len(states) + self.degree, self.degree)
        )
        if terms and not 0 < count * terms <= MAX_CANDIDATES:
            raise UserError(
                f"problem.library: it has {count} candidates for each of {terms} terms. "
                f"Give 1 to {MAX_CANDIDATES} in all, through library.degree and library.extra."
            )
        texts = [
            "*".join(name if n == 1 else f"{name}**{n}" for name, n in Counter(factors).items())
            or "1"
            for degree in range(0 if self.degree is None else self.degree + 1)
            for factors in combinations_with_replacement(states, degree)
        ]
        texts_by_formula: dict[Expr, str] = {}
        for text in texts + (self.extra or []):
            texts_by_formula.setdefault(
                _parse_autonomous(scope, "library.extra", text), " ".join(text.split())
            )
        return {text: formula for formula, text in texts_by_formula.items()}


def _parse_autonomous(scope: Scope, key: str, text: Formula) -> Expr:
    formula = scope.parse(key, text)
    if "t" in formula.variables:
        raise UserError(f'problem.{key}: "{text}" depends on t. Only problem.known may.')
    return formula


def _check_names(key: str, names: Iterable[str], allowed: Sequence[str], kind: str) -> None:
    for name in names:
        if name not in allowed:
            raise UserError(f"problem.{key}: '{name}' is not {kind}. {suggest_name(name, allowed)}")


class DynamicsProblem(Problem):
    """docs/own-data.md defines the keys."""

    problem_data: System

    def __init__(
        self,
        *,
        states: Annotated[list[str], Field(min_length=1, max_length=MAX_STATES)],
        inputs: Annotated[list[str], Field(max_length=MAX_STATES)] | None = None,
        let: dict[str, Formula] | None = None,
        unknowns: Annotated[dict[str, FiniteFloat], Field(max_length=MAX_UNKNOWNS)] | None = None,
        known: dict[str, Formula],
        learn: list[str],
        truth: dict[str, Formula] | None = None,
        noise: NonNegative = 0,
        forcing: NonNegative = 0,
        data: Path | None = None,
        columns: dict[str, str | int] | None = None,
        library: dict[str, Any],
        simulation: dict[str, Any],
    ) -> None:
        inputs, unknowns, truth = inputs or [], unknowns or {}, truth or {}
        self.columns, self.data = (*states, *inputs), data
        self.column_names = {name: str(header) for name, header in (columns or {}).items()}
        Scope("problem.states", ["t", *states], {})
        Scope("problem.inputs", ["t", *self.columns], {})
        self.scope = scope = Scope("problem.unknowns", ["t", *self.columns, *unknowns], let or {})
        _check_names("known", known, states, "a state")
        _check_names("learn", learn, states, "a state")
        _check_names("truth", truth, learn, "a learned state")
        _check_names("columns", self.column_names, ["t", "run", *self.columns], "a variable")
        if len(set(learn)) < len(learn):
            raise UserError(f"problem.learn={learn}: a state appears twice. Name each once.")
        for name in states:
            if name not in known and name not in learn:
                raise UserError(
                    f"problem.known has no rate for '{name}'. Give one, add it to learn, or if it "
                    "is a measured input, move it to problem.inputs."
                )
        settings = Library(**validate_arguments("problem.library", Library, library))
        self.problem_data = system = System(
            tuple(states),
            tuple(inputs),
            tuple(scope.parse(f"known.{name}", known.get(name, 0)) for name in states),
            tuple(map(states.index, learn)),
            unknowns,
            settings.parse_candidates(list(self.columns), len(learn), scope) if learn else {},
            settings.propose,
            self._get_measurements,
        )
        self._check_unknowns()
        self._check_data_source(set(truth) == set(learn), noise, forcing)
        plan = Simulation(**validate_arguments("problem.simulation", Simulation, simulation))
        terms = tuple(_parse_autonomous(scope, f"truth.{n}", truth.get(n, 0)) for n in learn)
        if any(term.variables & unknowns.keys() for term in terms):
            raise UserError("problem.truth depends on an unknown. Give its true value there.")
        # A built-in's true term says nothing about a user's file.
        self.truth = GroundTruth(system, terms, plan, noise, forcing) if data is None else None

    def _check_unknowns(self) -> None:
        system = self.problem_data
        used = set[str]().union(*(f.variables for f in (*system.known, *system.library.values())))
        for name in system.unknowns:
            if name not in used:
                raise UserError(
                    f"problem.unknowns.{name} is not used. Put it in problem.known or in a term of "
                    "problem.library.extra, or remove it."
                )
        if not system.learn and not system.unknowns:
            raise UserError("problem.learn and problem.unknowns are both empty. Give one or both.")

    def _check_data_source(self, has_truth: bool, noise: float, forcing: float) -> None:
        system = self.problem_data
        if self.data is not None and (noise or forcing):
            raise UserError(
                f"problem.noise={noise:g}, problem.forcing={forcing:g}: these only shape simulated "
                "data. With problem.data, set them to 0: the noise is estimated."
            )
        if self.data is not None:
            return
        keys = {
            "columns": self.column_names,
            "inputs": system.inputs,
            "unknowns": system.known_unknowns,
        }
        for key in (key for key, value in keys.items() if value):
            raise UserError(f"problem.{key} needs measurements, and problem.data is missing.")
        if not has_truth:
            raise UserError(
                "problem.data is missing. Give a CSV of measurements, or problem.truth for each of "
                f"{', '.join(system.states[k] for k in system.learn)} to simulate them."
            )

    @cached_property
    def table(self) -> MeasuredTable:
        assert self.data is not None
        return read_table(
            self.data, self.problem_data.states, self.column_names, self.problem_data.inputs
        )

    def _get_measurements(self, seed: int) -> list[Run]:
        return self.table.runs if self.truth is None else self.truth.get_measurements(seed)

    @cached_property
    def unmeasured_states(self) -> list[str]:
        """The states that are never measured."""
        is_measured = np.any(
            [np.isfinite(run.states).any(0) for run in self._get_measurements(0)], 0
        )
        states = self.problem_data.states
        return [name for name, flag in zip(states, is_measured, strict=True) if not flag]

    def _check_observability(self) -> None:
        """A fully known rate determines its own state, or else its one undetermined argument."""
        system, missing = self.problem_data, set(self.unmeasured_states)
        for _ in self.unmeasured_states:
            for index, (name, rate) in enumerate(zip(system.states, system.known, strict=True)):
                involved = missing & (rate.variables | {name})
                if index not in system.learn and len(involved) == 1:
                    missing -= involved
        for name in (name for name in system.states if name in missing and system.learn):
            raise UserError(
                f"problem.data={self.data}: the column '{name}' is missing or empty, and no fully "
                "known rate determines it. Add that column, or give its name in problem.columns."
            )

    def _check_time_scale(self, runs: list[Run]) -> None:
        system = self.problem_data
        if self.data is None or system.known_unknowns:
            return
        frequency = compute_known_frequency(system, runs)
        step = np.median(np.hstack([np.diff(run.times) for run in runs]))
        if frequency * step > math.pi and frequency > _MAX_FREQUENCY_RATIO * estimate_frequency(
            runs
        ):
            raise UserError(
                f"problem.known oscillates with a period of {math.tau / frequency:.3g}, but "
                f"{self.data} has smooth data at steps of {step:.3g}. {UNITS_ADVICE}"
            )

    def validate(self) -> None:
        system, runs = self.problem_data, self._get_measurements(0)
        self._check_observability()
        rows = np.vstack([np.column_stack([run.states, run.inputs, run.times]) for run in runs])
        if not (np.fmax.reduce(rows) > np.fmin.reduce(rows))[: len(system.states)].any():
            raise UserError("problem.data: no state ever changes, so there is nothing to learn.")
        rows = rows[np.isfinite(rows).all(1)][:: 1 + len(rows) // 20_000]
        formulas = {f"known.{n}": rate for n, rate in zip(system.states, system.known, strict=True)}
        formulas |= {f'library.extra: "{text}"': term for text, term in system.library.items()}
        for key, formula in formulas.items():
            values = system.coordinates.evaluate(formula.substitute(system.unknowns), rows)
            for row in rows[~np.isfinite(values)][:1]:
                point = system.coordinates.describe_point(row)
                raise UserError(
                    f"problem.{key} is not finite at {point}. Guard it with where(...)."
                )
        self._check_time_scale(runs)

    def get_input_digests(self) -> dict[str, str]:
        return {} if self.data is None else {"data": self.table.digest}

    def describe_inputs(self) -> list[str]:
        return [] if self.data is None else [f"{self.data}: {self.table.description}"]

    def compute_validation_metrics(self, predict: Function) -> dict[str, np.ndarray]:
        return (
            {} if self.truth is None else {"discovery_r2": self.truth.compute_r2(predict, side=16)}
        )

    def assess(self, method: Method, solution: Solution, criteria: Criteria) -> Assessment:
        assert isinstance(method, DiscoveryMethod)
        assessment = assess_discovery(self.scope, self.truth, method, solution)
        if self.unmeasured_states:
            unused = (
                f" Columns not used: {', '.join(self.table.unused)}." if self.table.unused else ""
            )
            names = ", ".join(self.unmeasured_states)
            assessment.notes.append(f"The data have no {names}, so that was estimated.{unused}")
        return assessment
