"""What the problem files of all PDE families share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from kanlab.core.problem import Problem
from kanlab.errors import UserError, suggest_name
from kanlab.expressions.graph import ZERO, Expr
from kanlab.expressions.parser import Formula, Scope
from kanlab.geometry.coordinates import Function
from kanlab.geometry.domain import Boundary, Domain
from kanlab.pde.inverse.parsing import (
    Readings,
    UnknownsSpec,
    parse_unknowns,
    read_readings,
    simulate_readings,
)
from kanlab.pde.inverse.unknowns import InverseData, list_unknown_variables, parse_variable_name
from kanlab.pde.parsing import require_everywhere
from kanlab.pde.verdict import compute_relative_errors
lazy from kanlab.pde.tables import read_table

VALIDATION_POINT_COUNT = 1024
"""The number of points for the errors in the history."""


class Equations(Protocol):
    @property
    def domain(self) -> Domain: ...


class PdeProblem(Problem):
    problem_data: Equations
    readings: Readings | None = None

    def create_scope(
        self,
        names: Sequence[str],
        let: Mapping[str, Formula] | None,
        tables: Mapping[str, Path] | None,
        columns: Mapping[str, str | int] | None,
        unknowns: UnknownsSpec = None,
        has_solution: bool = False,
    ) -> Scope:
        """Read the `tables`. `names` are the coordinates. `has_solution` defines `u`."""
        tables, headers = tables or {}, {key: str(value) for key, value in (columns or {}).items()}
        Scope("problem.domain", names, {}, dict.fromkeys(tables, ZERO))  # It checks the names.
        self.unknowns, self.headers = parse_unknowns(unknowns, names), headers
        has_file = bool(tables or unknowns)
        for key in headers.keys() - {*tables, *[*names] * has_file, *["u"] * bool(unknowns)}:
            advice = suggest_name(key, [*tables, *names]) if tables else "Give problem.tables."
            raise UserError(f"problem.columns.{key}: no table has that variable. {advice}")
        self.tables = {key: read_table(key, path, names, headers) for key, path in tables.items()}
        formulas = {key: table.formula for key, table in self.tables.items()}
        variables = {unknown.name: unknown.variable for unknown in self.unknowns}
        return Scope("problem.domain", names, let or {}, formulas, variables, has_solution)

    def parse_inverse_data(
        self,
        scope: Scope,
        domain: Domain,
        formulas: Iterable[Expr],
        exact: Expr | None,
        data: Path | None,
        noise: float,
        truth: Mapping[str, Formula] | None,
    ) -> InverseData:
        """`formulas` are all of the problem's data. Without `data`, `exact` gives the readings."""
        self.truth = {
            name: scope.parse(f"truth.{name}", text) for name, text in (truth or {}).items()
        }
        unknowns = {unknown.name: unknown for unknown in self.unknowns}
        for name, formula in self.truth.items():
            if name not in unknowns or not formula.variables <= {*unknowns[name].coordinates}:
                raise UserError(
                    f"problem.truth.{name}: give an unknown's value, in its coordinates."
                )
        if not unknowns:
            for key in ["data"] * bool(data) + ["noise"] * bool(noise):
                raise UserError(f"problem.{key} has no effect without problem.unknowns.")
            return InverseData()
        if domain.parameter_axes:
            raise UserError("problem.unknowns cannot be fitted over problem.parameters. Drop one.")
        used = {parse_variable_name(name)[0] for name in list_unknown_variables(formulas)}
        for name in unknowns.keys() - used:
            raise UserError(f"problem.unknowns.{name}: no formula of the problem uses it.")
        if exact is not None and list_unknown_variables([exact]):
            raise UserError("problem.exact uses an unknown. Give it the true value instead.")
        if data and noise:
            raise UserError("problem.noise is for simulated readings. That of a file is estimated.")
        if data:
            self.readings = read_readings(data, domain, self.headers)
        elif exact is None:
            raise UserError("problem.unknowns needs readings: give problem.data, or problem.exact.")
        readings = self.readings or simulate_readings(exact or ZERO, domain)
        if len(readings.values) < (count := 3 + 3 * len(unknowns)):
            raise UserError(f"problem.data={data}: give at least {count} readings.")
        return InverseData(
            self.unknowns, readings.points, readings.values, noise * float(readings.values.std())
        )

    def freeze(self, formula: Expr) -> Expr:
        """With the unknowns at their initial values."""
        return InverseData(self.unknowns).freeze(formula)

    def get_input_digests(self) -> dict[str, str]:
        digests = {f"tables.{name}": table.digest for name, table in self.tables.items()}
        return digests | ({"data": self.readings.digest} if self.readings else {})

    def describe_inputs(self) -> list[str]:
        return [file.description for file in [*self.tables.values(), self.readings] if file]

    def validate(self) -> None:
        for table in self.tables.values():
            table.require_no_gaps(self.problem_data.domain)

    def parse_formulas(self, scope: Scope, **texts: Formula | None) -> None:
        """Set `texts` and `formulas` for the keys that have a value."""
        self.texts = {key: text for key, text in texts.items() if text is not None}
        self.formulas = {key: scope.parse(key, text) for key, text in self.texts.items()}

    def describe_key(self, key: str) -> str:
        return f'problem.{key}: "{self.texts[key]}"'

    def require_finite_formula(self, formula: Expr, points: np.ndarray, subject: str) -> None:
        domain = self.problem_data.domain
        is_finite = np.isfinite(domain.coordinates.evaluate(self.freeze(formula), points))
        for table in () if is_finite.all() else self.tables.values():
            table.require_coverage(domain, points[~is_finite][0])
        remedy = "Guard it with where(...), or change the domain."
        require_everywhere(domain, is_finite, points, f"{subject} is not finite", remedy)

    def require_finite(self, key: str, points: np.ndarray) -> None:
        self.require_finite_formula(self.formulas[key], points, self.describe_key(key))

    def require_finite_faces[T: Boundary](
        self,
        boundary: Mapping[T, Expr],
        flux: Mapping[T, Expr],
        sample_face: Callable[[T], np.ndarray],
    ) -> None:
        for key, formulas in (("boundary", boundary), ("flux", flux)):
            for face, formula in formulas.items():
                subject = f"problem.{key}: on {self.problem_data.domain.get_face_name(face)} it"
                self.require_finite_formula(formula, sample_face(face), subject)

    def sample_validation_points(self) -> np.ndarray | None:
        """Points [n, d] at which `exact` is the solution, or None if they are unknown."""
        return self.problem_data.domain.sample_fixed_points(VALIDATION_POINT_COUNT)

    def compute_validation_metrics(self, predict: Function) -> dict[str, np.ndarray]:
        if "exact" not in self.formulas or (points := self.sample_validation_points()) is None:
            return {}
        exact = self.problem_data.domain.coordinates.evaluate(self.formulas["exact"], points)
        return compute_relative_errors(predict(points), exact)
