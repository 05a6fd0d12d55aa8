"""A Stefan problem's YAML, parsed and checked."""

import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from kanlab.config.validation import NonNegative
from kanlab.core.method import Method
from kanlab.core.problem import Assessment, Criteria
from kanlab.core.solution import Solution
from kanlab.errors import UserError
from kanlab.expressions.graph import Expr, apply, compile_program, find_switching_functions, where
from kanlab.expressions.parser import Formula
from kanlab.geometry.domain import Domain, Face
from kanlab.geometry.graph_interface import map_below_graph
from kanlab.pde.family import describe_member, list_members
from kanlab.pde.inverse.parsing import UnknownsSpec
from kanlab.pde.inverse.unknowns import list_unknown_variables
from kanlab.pde.parsing import (
    DomainSpec,
    list_coordinates,
    parse_constant,
    parse_domain,
    parse_faces,
    require_everywhere,
)
from kanlab.pde.phase_change.assessment import assess_phase_solution
from kanlab.pde.phase_change.equations import PhaseEquations
from kanlab.pde.phase_change.method import PhaseChangeMethod
from kanlab.pde.problem import VALIDATION_POINT_COUNT, PdeProblem
from kanlab.pde.stefan.assessment import assess_stefan_solution
from kanlab.pde.stefan.conversion import convert_to_phase_change, derive_whole_field
from kanlab.pde.stefan.equations import WALL, StefanEquations
from kanlab.pde.stefan.method import StefanMethod


def _is_initially_cooled(data: StefanEquations) -> bool:
    """Whether the initial phase is below the melting point or, if it is at it, is first cooled."""
    domain, phase = data.domain, data.sample_initial_phase(1024)
    rounding = 1e-9 * (data.scaling.height + abs(data.melting_point.value))
    initial = np.where(
        phase[:, 0] > domain.low[0], domain.coordinates.evaluate(data.initial, phase), 0
    ).mean()
    if abs(initial) > rounding:
        return bool(initial < 0)
    phase = phase[phase[:, -1].argsort()]
    heating = np.array(
        [domain.coordinates.evaluate(f, phase) for f in (data.source, *data.flux.values())]
    )
    excess = np.array(
        [domain.coordinates.evaluate(value, phase) for value in data.boundary.values()]
    )
    signs = np.sign(heating).sum(0) + (np.sign(excess) * (abs(excess) > rounding)).sum(0)
    return bool((signs[signs != 0][:1] < 0).any())


class StefanProblem(PdeProblem):
    """docs/own-pde.md defines the keys."""

    problem_data: StefanEquations | PhaseEquations

    def __init__(
        self,
        *,
        domain: DomainSpec,
        parameters: DomainSpec | None = None,
        tables: dict[str, Path] | None = None,
        columns: dict[str, str | int] | None = None,
        let: dict[str, Formula] | None = None,
        diffusivity: Formula = 1,
        latent_heat: Formula = 1,
        melting_point: Formula = 0,
        phase: Literal["liquid", "solid"] | None = None,
        source: Formula = 0,
        boundary: Formula | dict[str, Formula] | None = None,
        flux: dict[str, Formula] | None = None,
        initial: Formula,
        initial_front: Formula,
        exact: Formula | None = None,
        exact_front: Formula | None = None,
        unknowns: UnknownsSpec = None,
        data: Path | None = None,
        noise: NonNegative = 0,
        truth: dict[str, Formula] | None = None,
    ) -> None:
        if "t" not in domain or len(domain) not in (2, 3):
            raise UserError(
                f"problem.domain has the coordinates {list(domain)}. Give x and t, or x, y and t."
            )
        coordinates, intervals = (
            list_coordinates(domain, parameters, True, "x"),
            domain | (parameters or {}),
        )
        scope = self.create_scope(list(intervals), let, tables, columns, unknowns)
        names, self.columns = coordinates.names, tuple(intervals)
        box = parse_domain(intervals, coordinates, scope)
        constants = [
            parse_constant(scope, box, key, text, self.unknowns, is_positive=True)
            for key, text in (("diffusivity", diffusivity), ("latent_heat", latent_heat))
        ]
        self.parse_formulas(
            scope,
            source=source,
            initial=initial,
            initial_front=initial_front,
            exact=exact,
            exact_front=exact_front,
        )
        formulas = self.formulas
        for key in formulas.keys() & {"initial_front", "exact_front"}:
            if names[0] in formulas[key].variables:
                raise UserError(
                    f"{self.describe_key(key)} depends on {names[0]}. "
                    f"Give the front's {names[0]} as a formula in {' and '.join(names[1:])}."
                )
        start = Face(len(domain) - 1, 0)
        for key in ("initial", "initial_front"):
            formulas[key] = box.restrict(formulas[key], start)
        faces = [WALL, Face(1, 0), Face(1, 1)] if len(domain) == 3 else [WALL]
        values, fluxes = parse_faces(box, faces, scope, boundary, flux or {})
        offset = parse_constant(scope, box, "melting_point", melting_point, self.unknowns)
        equations = StefanEquations(
            box,
            constants[0],
            constants[1],
            formulas["source"],
            {face: value - offset for face, value in values.items()},
            fluxes,
            self._guard_empty_phase(box, formulas["initial"] - offset, formulas["initial_front"]),
            formulas["initial_front"],
            offset,
        )
        members = (
            equations.transform(self.freeze).fix_parameters(member) for member in list_members(box)
        )
        is_freezing, *others = {
            phase == "solid" if phase else _is_initially_cooled(m) for m in members
        }
        if others:
            raise UserError(
                "problem.parameters: some values give melting and others freezing. "
                "Narrow the ranges, or set problem.phase."
            )
        self.equations = self.problem_data = replace(equations, is_freezing=is_freezing)
        self.exact = derive_whole_field(
            self.equations, formulas.get("exact"), formulas.get("exact_front")
        )
        all_formulas = [*formulas.values(), *constants, offset, *values.values(), *fluxes.values()]
        inverse = self.parse_inverse_data(scope, box, all_formulas, self.exact, data, noise, truth)
        if list_unknown_variables([formulas["initial_front"]]):
            raise UserError("problem.initial_front cannot be unknown. Start where it is known.")
        if unknowns:
            self.problem_data = convert_to_phase_change(self.equations, inverse)

    def _guard_empty_phase(self, domain: Domain, initial: Expr, front: Expr) -> Expr:
        """A phase without thickness needs no initial value, and its formula may give 0/0."""
        if np.isfinite(
            domain.coordinates.evaluate(self.freeze(initial), domain.sample_fixed_points(64, WALL))
        ).all():
            return initial
        return where(apply("positive", front - domain.low[0]), initial, 0)

    def resolve_method(self, identifier: str) -> str:
        if self.unknowns and identifier == "stefan_paper":
            raise UserError("method=stefan_paper takes no unknowns. Drop the method.")
        return "phase_change" if self.unknowns and identifier == "stefan" else identifier

    def validate(self) -> None:
        super().validate()
        for member in list_members(self.equations.domain):
            fixed = copy.copy(self)
            fixed.equations = fixed.problem_data = self.equations.transform(
                self.freeze
            ).fix_parameters(member)
            fixed.formulas = {
                key: self.freeze(f).substitute(member) for key, f in self.formulas.items()
            }
            try:
                fixed._check_data()
            except UserError as error:
                raise (
                    UserError(f"For {describe_member(member)}: {error}") if member else error
                ) from None

    def _check_data(self) -> None:
        data, domain = self.equations, self.equations.domain
        points, evaluate = domain.sample_fixed_points(4096), domain.coordinates.evaluate
        self.require_finite("initial_front", points)
        front = evaluate(data.initial_front, points)
        require_everywhere(
            domain,
            (domain.low[0] <= front) & (front < domain.high[0]),
            points,
            f"{self.describe_key('initial_front')} is outside the domain",
            f"Keep it within problem.domain.{domain.names[0]}.",
        )
        points = data.sample_initial_phase(4096)
        for key in self.formulas:
            has_thickness = points[:, 0] > domain.low[0]
            self.require_finite(key, points[has_thickness] if key == "initial" else points)
        self.require_finite_faces(
            data.boundary, data.flux, partial(data.sample_initial_phase, 1024)
        )
        for face in data.boundary.keys() - {WALL}:
            corner = domain.sample_fixed_points(1, face)
            corner[:, 0], corner[:, -1] = evaluate(data.initial_front, corner), domain.low[-1]
            require_everywhere(
                domain,
                np.abs(evaluate(data.boundary[face], corner)) <= 1e-3 * data.scaling.height,
                corner,
                f"problem.boundary: on {domain.get_face_name(face)} it is not "
                f"{data.melting_point.value:g} where the front meets it,",
                "u is problem.melting_point there. Make them agree, or give that face a flux.",
            )
        self._check_initial_state()

    def _check_initial_state(self) -> None:
        """Reject initial temperatures that the one-phase model would contradict or ignore.

        A formula may continue past the front, as a profile does. A branch of its own there states
        a second phase, unless it gives the melting point.
        """
        data, domain = self.equations, self.equations.domain
        excess = self.formulas["initial"] - data.melting_point
        points = domain.sample_fixed_points(4096, Face(data.space_dimension, 0))
        on_front = points.copy()
        on_front[:, 0] = domain.coordinates.evaluate(data.initial_front, points)
        inner_points = on_front.copy()
        inner_points[:, 0] -= 1e-9 * (on_front[:, 0] - domain.low[0])
        tolerance = 1e-3 * data.scaling.height
        subject = self.describe_key("initial")
        melting_point = f"problem.melting_point={data.melting_point.value:g}"
        values = domain.coordinates.evaluate(excess, inner_points)
        outer_values = domain.coordinates.evaluate(
            excess, on_front + 1e-6 * domain.size[0] * np.eye(len(domain))[0]
        )
        # At a sudden start the profile is a step: it passes the melting point, or gives 0/0.
        is_step = (on_front[:, 0] <= domain.low[0]) & ~(values * outer_values > 0)
        require_everywhere(
            domain,
            (np.abs(values) <= tolerance) | is_step,
            on_front,
            f"{subject} is not {melting_point} on the front,",
            "Set problem.melting_point to the front's temperature, or correct problem.initial.",
        )
        levels = compile_program(tuple(find_switching_functions([excess])), domain.names)
        is_continuation = (np.sign(levels(points)) == np.sign(levels(inner_points))).all(1)
        require_everywhere(
            domain,
            (points[:, 0] <= on_front[:, 0])
            | is_continuation
            | (np.abs(domain.coordinates.evaluate(excess, points)) <= tolerance),
            points,
            f"{subject} gives a second phase, which is not at {melting_point}, past the front",
            "A Stefan problem has one phase: past the front, give the melting point.",
        )

    def sample_validation_points(self) -> np.ndarray | None:
        if "exact_front" not in self.formulas:
            return None
        domain = self.problem_data.domain
        points = domain.sample_fixed_points(VALIDATION_POINT_COUNT)
        positions = domain.coordinates.evaluate(self.formulas["exact_front"], points)
        return map_below_graph(domain, points, positions - domain.low[0])

    def assess(self, method: Method, solution: Solution, criteria: Criteria) -> Assessment:
        if isinstance(method, PhaseChangeMethod):
            return assess_phase_solution(self.exact, self.truth, method, criteria)
        assert isinstance(method, StefanMethod)
        exact = self.formulas.get("exact"), self.formulas.get("exact_front")
        return assess_stefan_solution(self.equations, *exact, method, criteria)
