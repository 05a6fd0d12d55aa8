"""An obstacle problem's YAML, parsed and checked."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kanlab.config.validation import NonNegative
from kanlab.core.method import Method
from kanlab.core.problem import Assessment, Criteria
from kanlab.core.solution import Solution
from kanlab.errors import UserError, suggest_name
from kanlab.expressions.derivatives import SOLUTION, list_derivatives
from kanlab.expressions.graph import ZERO, Expr
from kanlab.expressions.parser import Formula, Scope
from kanlab.geometry.domain import Boundary, Domain, Face
from kanlab.pde.complementarity import SIDES
from kanlab.pde.general.equations import DivergenceForm, GeneralEquations
from kanlab.pde.inverse.parsing import UnknownsSpec
from kanlab.pde.obstacle.assessment import assess_obstacle_solution
from kanlab.pde.obstacle.equations import ObstacleEquations, to_stationary
from kanlab.pde.obstacle.general.assessment import assess_general_solution
from kanlab.pde.obstacle.general.classification import classify_equation, find_unattainable_faces
from kanlab.pde.obstacle.general.method import LevelNetworkMethod
from kanlab.pde.obstacle.general_validation import check_general_problem
from kanlab.pde.obstacle.method import ObstacleMethod
from kanlab.pde.obstacle.validation import StationaryChecks
from kanlab.pde.parsing import (
    DomainSpec,
    RegionSpec,
    list_coordinates,
    list_open_faces,
    parse_domain,
    parse_faces,
    parse_periodic,
)
from kanlab.pde.problem import PdeProblem


def _check_coordinate_names(names: Sequence[str], has_initial: bool) -> None:
    if has_initial and "t" not in names:
        raise UserError(
            "problem.initial needs the time t in problem.domain, as in {x: [0, 1], t: [0, 1]}."
        )
    if len(names) <= has_initial:
        raise UserError("problem.domain has no coordinate of space. Give one, as in {x: [0, 1]}.")
    for name in names:
        if (name == "t" and not has_initial) or name.casefold() == "time":
            raise UserError(
                f"problem.domain.{name}: time is called t, and needs `initial`. "
                "If this coordinate is a length, rename it."
            )


def _parse_outflow(
    domain: Domain, faces: Sequence[Boundary], names: Sequence[str]
) -> tuple[Boundary, ...]:
    named_faces = {domain.get_face_name(face): face for face in faces}
    for name in names:
        if name not in named_faces:
            raise UserError(f"problem.outflow: no face {name}. {suggest_name(name, named_faces)}")
    return tuple(face for name, face in named_faces.items() if name in names)


class ObstacleProblem(PdeProblem):
    """docs/own-pde.md defines the keys."""

    problem_data: ObstacleEquations | GeneralEquations

    def __init__(
        self,
        *,
        domain: DomainSpec,
        parameters: DomainSpec | None = None,
        region: RegionSpec = None,
        tables: dict[str, Path] | None = None,
        columns: dict[str, str | int] | None = None,
        let: dict[str, Formula] | None = None,
        equation: str | None = None,
        p: Formula = 2,
        coefficient: Formula = 1,
        source: Formula = 0,
        lower: Formula | None = None,
        upper: Formula | None = None,
        initial: Formula | None = None,
        boundary: Formula | dict[str, Formula] | None = 0,
        flux: dict[str, Formula] | None = None,
        periodic: list[str] | None = None,
        outflow: list[str] | None = None,
        exact: Formula | None = None,
        unknowns: UnknownsSpec = None,
        data: Path | None = None,
        noise: NonNegative = 0,
        truth: dict[str, Formula] | None = None,
    ) -> None:
        _check_coordinate_names(list(domain), initial is not None)
        coordinates = list_coordinates(domain, parameters, initial is not None)
        intervals = domain | (parameters or {})
        scope = self.create_scope(
            list(intervals), let, tables, columns, unknowns, equation is not None
        )
        box = parse_domain(intervals, coordinates, scope, region)
        self.parse_formulas(
            scope,
            p=p,
            coefficient=coefficient,
            source=source,
            lower=lower,
            upper=upper,
            initial=initial,
            exact=exact,
        )
        formulas, self.columns = self.formulas, tuple(intervals)
        if initial is not None:
            formulas["initial"] = box.restrict(formulas["initial"], Face(len(box.space), 0))
        form = DivergenceForm(formulas["p"], formulas["coefficient"], formulas["source"])
        periodic_axes = parse_periodic(box, periodic or [])
        faces = list_open_faces(box, periodic_axes)
        outflow_faces = _parse_outflow(box, faces, outflow or [])
        faces = [face for face in faces if face not in outflow_faces]
        values, fluxes = parse_faces(
            box, faces, scope, boundary, flux or {}, scope.extend("u", SOLUTION)
        )
        self._require_no_solution(values, fluxes)
        self._require_valid_exponent(box)
        equations = GeneralEquations(
            box,
            form.derive_equation(box)
            if equation is None
            else self._parse_equation(scope, equation),
            {side: formulas[key] for side, key in SIDES.items() if key in formulas},
            values,
            fluxes,
            periodic_axes,
            outflow_faces,
            formulas.get("initial"),
            form.derive_conductivity(box),
            form if equation is None else None,
        )
        self.exact, self.differentiated = formulas.get("exact"), scope.differentiated
        all_formulas = [
            equations.equation,
            equations.initial or ZERO,
            *equations.obstacles.values(),
            *values.values(),
            *fluxes.values(),
        ]
        inverse = self.parse_inverse_data(scope, box, all_formulas, self.exact, data, noise, truth)
        equations = replace(equations, inverse=inverse)
        stationary = None if parameters or outflow or unknowns else to_stationary(equations)
        self.released_faces: list[Boundary] = []
        if stationary is None:
            subject = (
                f'problem.equation: "{equation}"' if equation else self.describe_key("coefficient")
            )
            equations = classify_equation(equations, subject)
            self.released_faces = find_unattainable_faces(equations)
            equations = equations.release_faces(self.released_faces)
        self.problem_data = stationary or equations

    def _parse_equation(self, scope: Scope, equation: str) -> Expr:
        for key, default in (("p", 2), ("coefficient", 1), ("source", 0)):
            if self.formulas[key].value != default:
                raise UserError(
                    f"{self.describe_key(key)} has no effect, since problem.equation replaces it. "
                    "Move it into the equation."
                )
        return scope.parse("equation", equation)

    def _require_no_solution(
        self, values: dict[Boundary, Expr], fluxes: dict[Boundary, Expr]
    ) -> None:
        formulas = [*self.formulas.items(), *(("boundary", value) for value in values.values())]
        formulas += [("flux", flux.substitute({SOLUTION.name: 1})) for flux in fluxes.values()]
        for key in (key for key, formula in formulas if list_derivatives([formula])):
            raise UserError(
                f"problem.{key} depends on {'a derivative of ' * (key == 'flux')}u. Only "
                "problem.equation may, and a flux on u itself."
            )

    def _require_valid_exponent(self, domain: Domain) -> None:
        p, names = (
            self.freeze(self.formulas["p"]),
            {domain.names[axis] for axis in domain.parameter_axes},
        )
        values = domain.coordinates.evaluate(p, domain.sample_fixed_points(256))
        if not (p.variables <= names and ((values > 1) & (values <= 20)).all()):
            raise UserError(
                f"problem.p={self.texts['p']}: give a constant p above 1 and at most 20."
            )

    def resolve_method(self, identifier: str) -> str:
        if isinstance(self.problem_data, ObstacleEquations):
            return identifier
        if identifier in ("obstacle_paper", "finite_element"):
            raise UserError(
                f"method={identifier} takes no equation, initial, parameters, outflow or unknowns, "
                "and at most 3 coordinates. Drop the method, or the experiment that chose it."
            )
        return "general_obstacle" if identifier == "obstacle" else identifier

    def describe_inputs(self) -> list[str]:
        names = map(self.problem_data.domain.get_face_name, self.released_faces)
        notes = [
            f"{name} is an outflow face of this equation, so its condition is not imposed."
            for name in names
        ]
        return super().describe_inputs() + notes

    def validate(self) -> None:
        super().validate()
        if isinstance(self.problem_data, ObstacleEquations):
            StationaryChecks(self, self.problem_data).check_all()
        else:
            check_general_problem(self, self.problem_data.nominal, self.differentiated)

    def assess(self, method: Method, solution: Solution, criteria: Criteria) -> Assessment:
        if isinstance(self.problem_data, GeneralEquations):
            assert isinstance(method, LevelNetworkMethod)
            return assess_general_solution(self.exact, self.truth, method, criteria)
        assert isinstance(method, ObstacleMethod)
        return assess_obstacle_solution(self.problem_data, self.exact, method, solution, criteria)
