"""A phase change problem's YAML, parsed and checked."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kanlab.config.validation import NonNegative, validate_arguments
from kanlab.core.method import Method
from kanlab.core.problem import Assessment, Criteria
from kanlab.core.solution import Solution
from kanlab.errors import UserError
from kanlab.expressions.derivatives import SOLUTION
from kanlab.expressions.graph import ZERO, apply
from kanlab.expressions.parser import Formula, Scope
from kanlab.geometry.domain import Domain, Face
from kanlab.pde.family import insert_members
from kanlab.pde.general.equations import GeneralEquations
from kanlab.pde.inverse.parsing import UnknownsSpec
from kanlab.pde.parsing import (
    DomainSpec,
    RegionSpec,
    list_coordinates,
    list_open_faces,
    parse_constant,
    parse_domain,
    parse_faces,
    parse_periodic,
    require_everywhere,
    require_matching_faces,
)
from kanlab.pde.phase_change.assessment import assess_phase_solution
from kanlab.pde.phase_change.equations import (
    PHASES,
    Material,
    PhaseEquations,
    create_phase_equations,
)
from kanlab.pde.phase_change.method import PhaseChangeMethod
from kanlab.pde.points import sample_face
from kanlab.pde.problem import PdeProblem


@dataclass(frozen=True, kw_only=True)
class _MaterialSpec:
    conductivity: Formula
    heat_capacity: Formula


class PhaseChangeProblem(PdeProblem):
    """docs/phase-change.md defines the keys."""

    problem_data: PhaseEquations

    def __init__(
        self,
        *,
        domain: DomainSpec,
        parameters: DomainSpec | None = None,
        region: RegionSpec = None,
        tables: dict[str, Path] | None = None,
        columns: dict[str, str | int] | None = None,
        let: dict[str, Formula] | None = None,
        liquid: dict[str, Formula] | None,
        solid: dict[str, Formula] | None,
        latent_heat: Formula = 1,
        melting_point: Formula = 0,
        source: Formula = 0,
        boundary: Formula | dict[str, Formula] | None = None,
        flux: dict[str, Formula] | None = None,
        periodic: list[str] | None = None,
        initial: Formula,
        initial_liquid: str | bool | None = None,
        exact: Formula | None = None,
        unknowns: UnknownsSpec = None,
        data: Path | None = None,
        noise: NonNegative = 0,
        truth: dict[str, Formula] | None = None,
    ) -> None:
        if "t" not in domain or not 2 <= len(domain) <= 4:
            raise UserError(
                f"problem.domain has the coordinates {list(domain)}. Give t, and 1 to 3 of space."
            )
        intervals = domain | (parameters or {})
        scope = self.create_scope(list(intervals), let, tables, columns, unknowns)
        box = parse_domain(intervals, list_coordinates(domain, parameters, True), scope, region)
        self.columns, start = tuple(intervals), Face(len(box.space), 0)
        self.parse_formulas(scope, source=source, initial=initial, exact=exact)
        self.formulas["initial"] = box.restrict(self.formulas["initial"], start)
        materials = {
            phase: self._parse_material(scope, box, phase, block)
            for phase, block in zip(PHASES, (liquid, solid), strict=True)
            if block is not None
        }
        if not materials:
            raise UserError("problem.liquid and problem.solid are both null. Give at least one.")
        heat = parse_constant(
            scope, box, "latent_heat", latent_heat, self.unknowns, is_positive=True
        )
        front_value = parse_constant(scope, box, "melting_point", melting_point, self.unknowns)
        periodic_axes = parse_periodic(box, periodic or [])
        faces = list_open_faces(box, periodic_axes)
        values, fluxes = parse_faces(
            box, faces, scope, boundary, flux or {}, scope.extend("u", SOLUTION)
        )
        excess = self.formulas["initial"] - front_value
        rounding = 1e-13 * apply("abs", front_value)
        condition = (
            apply("positive", excess - rounding)
            if liquid
            else apply("nonnegative", excess + rounding)
        )
        if initial_liquid is not None:
            condition = box.restrict(scope.parse("initial_liquid", initial_liquid), start)
        formulas = [*self.formulas.values(), heat, front_value, *values.values(), *fluxes.values()]
        formulas += [value for material in materials.values() for value in material]
        self.exact = self.formulas.get("exact")
        inverse = self.parse_inverse_data(scope, box, formulas, self.exact, data, noise, truth)
        conditions = GeneralEquations(
            box,
            ZERO,
            {},
            values,
            fluxes,
            periodic_axes,
            (),
            self.formulas["initial"],
            inverse=inverse,
            front_value=front_value,
        )
        self.problem_data = create_phase_equations(
            conditions, materials, heat, self.formulas["source"], condition
        )

    def _parse_material(
        self, scope: Scope, domain: Domain, phase: str, block: dict[str, Formula]
    ) -> Material:
        texts = validate_arguments(f"problem.{phase}", _MaterialSpec, block)
        return Material(
            *(
                parse_constant(
                    scope, domain, f"{phase}.{key}", texts[key], self.unknowns, is_positive=True
                )
                for key in Material._fields
            )
        )

    def validate(self) -> None:
        super().validate()
        data, domain = self.problem_data.nominal, self.problem_data.domain
        points = insert_members(domain, domain.sample_fixed_points(2**14))
        for key in self.formulas:
            self.require_finite(key, points)
        fluxes = {face: data.mean.freeze(flux) for face, flux in data.mean.flux.items()}
        self.require_finite_faces(
            data.mean.boundary, fluxes, lambda face: sample_face(domain, face)[0]
        )
        require_matching_faces(domain.space, data.mean.periodic_axes)
        points[:, len(domain.space)] = domain.low[len(domain.space)]
        is_liquid = domain.coordinates.evaluate(data.initial_liquid, points)
        if not np.isin(is_liquid, (0, 1)).all():
            raise UserError("problem.initial_liquid is no condition. Compare, as in x < 0.1.")
        excess = domain.coordinates.evaluate(
            (data.mean.initial or ZERO) - data.melting_point, points
        )
        for phase in (phase for phase in PHASES if phase not in data.materials):
            require_everywhere(
                domain,
                (is_liquid != (phase == "liquid"))
                | (abs(excess) <= 1e-6 * data.mean.scaling.height),
                points,
                f"problem.{phase} is null, but {self.describe_key('initial')} is not the "
                "melting point",
                f"Give the {phase}'s properties, or set problem.initial_liquid.",
            )
            if data.source is not ZERO:
                raise UserError(
                    f"problem.source would act on the {phase} too, which is null and stays at the "
                    "melting point. Give its properties, or use the stefan family."
                )

    def assess(self, method: Method, solution: Solution, criteria: Criteria) -> Assessment:
        assert isinstance(method, PhaseChangeMethod)
        return assess_phase_solution(self.exact, self.truth, method, criteria)
