"""The metrics, verdict and output files of an obstacle problem's solution."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np

from kanlab.core.problem import Assessment, Criteria, Figures
from kanlab.core.solution import Solution
from kanlab.expressions.graph import Expr
from kanlab.geometry.coordinates import Function
from kanlab.geometry.domain import Domain, create_grid
from kanlab.geometry.interface import connect_points
from kanlab.geometry.level_set import LevelSetGrid
from kanlab.geometry.sampled_interface import (
    SampledInterface,
    measure_union,
)
from kanlab.pde import verdict
from kanlab.pde.complementarity import SIDES
from kanlab.pde.obstacle.contact import trace_contact, trace_exact_contact
from kanlab.pde.obstacle.equations import ObstacleEquations
from kanlab.pde.obstacle.files import export_fronts, export_region, sample_fields
from kanlab.pde.obstacle.method import ObstacleMethod
from kanlab.pde.obstacle.predictor import ObstaclePredictor
from kanlab.pde.obstacle.reference import ObstacleReference, solve_adaptively
from kanlab.pde.reference import Monitor, get_reference
from kanlab.pde.slices import measure_front_error
from kanlab.storage import export
lazy from kanlab.pde.obstacle.figures import draw_obstacle_figures

# The reference's accuracy by dimension, relative to the tolerances.
_ACCURACY = {1: 0.002, 2: 0.05, 3: 0.25}
_FRONT_ACCURACY = {1: 0.25, 2: 0.25, 3: 0.5}
_ACCURACY_WITH_EXACT = {1: 1e-8, 2: 1e-5, 3: 1e-3}
_DEGENERATE_NOTE = (
    "Where contact needs almost no force, the solution's gap cannot locate it. There the contact "
    "set is the reference solver's."
)


def choose_accuracies(criteria: Criteria, dimension: int, has_exact: bool) -> tuple[float, float]:
    """Of the reference's field and front."""
    accuracy = _ACCURACY[dimension] * criteria.tolerance
    if has_exact:  # The reference then only has to confirm the problem's statement.
        return max(accuracy, _ACCURACY_WITH_EXACT[dimension]), np.inf
    return accuracy, _FRONT_ACCURACY[dimension] * criteria.front_tolerance


def _assess_contact(
    data: ObstacleEquations,
    exact: Expr | None,
    method: ObstacleMethod,
    validator: verdict.Validator,
) -> list[SampledInterface]:
    domain, assessment, indices = data.domain, validator.assessment, range(len(data.obstacles))
    reference = validator.reference if isinstance(validator.reference, ObstacleReference) else None
    contacts = [trace_contact(data, index, method, reference) for index in indices]
    interfaces = [contact.interface for contact in contacts]
    assessment.notes += [_DEGENERATE_NOTE] * any(contact.is_degenerate for contact in contacts)
    if exact is not None:
        pairs = zip(data.obstacles, interfaces, strict=True)
        expected = [trace_exact_contact(data, side, exact, part.front) for side, part in pairs]
        assessment.metrics["front_error"] = measure_front_error(domain, interfaces, expected)[0]
    distance, location = np.nan, domain.low
    if reference is not None:
        expected = [reference.get_interface(index) for index in indices]
        distance, location = measure_front_error(domain, interfaces, expected)
    validator.check_front(distance, location, "exact")
    assessment.metrics["contact_size"] = measure_union(domain, interfaces)
    return interfaces


def _record_local_terms(method: ObstacleMethod, assessment: Assessment) -> None:
    if terms := method.describe_local_terms():
        assessment.extras["local_terms"] = terms
    if terms and (error := method.network_error) is not None:
        assessment.metrics["network_nrmse"] = error
        assessment.notes.append(
            f"{terms['count']:,} local terms were added to a network whose own nrmse is about "
            f"{error:.0e}. To compare models, set adapt=false."
        )


def connect_fronts(domain: Domain, fronts: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The connected parts of each obstacle's front points [m, d]."""
    spacing = LevelSetGrid(domain).spacing
    return [part for points in fronts for part in connect_points(points, spacing)]


def assess_obstacle_solution(
    data: ObstacleEquations,
    exact: Expr | None,
    method: ObstacleMethod,
    solution: Solution,
    criteria: Criteria,
) -> Assessment:
    """It also gives `solution` the front that it has verified."""
    domain, evaluate = data.domain, data.domain.coordinates.evaluate
    formulas = {SIDES[side]: obstacle for side, obstacle in data.obstacles.items()}
    formulas |= {} if exact is None else {"exact": exact}
    functions: dict[str, Function] = {"u": solution.evaluate}
    functions |= {name: partial(evaluate, formula) for name, formula in formulas.items()}
    (axes, fields), assessment = sample_fields(domain, functions), Assessment({})
    accuracy, front_accuracy = choose_accuracies(criteria, len(domain), exact is not None)
    if exact is not None:
        is_inside = domain.contains(create_grid(axes))
        pair = fields["u"][is_inside], fields["exact"][is_inside]
        assessment.metrics = verdict.compute_exact_metrics(*pair, data.scaling.height)

    def solve(monitor: Monitor) -> ObstacleReference:
        return solve_adaptively(data, accuracy, front_accuracy, monitor)[0]

    reference = get_reference(ObstacleReference, solve, criteria)
    validator = verdict.Validator(domain, criteria, reference, assessment)
    validator.check_field(solution.evaluate)
    _record_local_terms(method, assessment)
    interfaces = _assess_contact(data, exact, method, validator) if data.obstacles else []
    fronts = {
        side: part.front._replace(points=part.front.points.clip(domain.low, domain.high))
        for side, part in zip(data.obstacles, interfaces, strict=True)
    }
    components = connect_fronts(domain, [front.points for front in fronts.values()])
    cast(ObstaclePredictor, solution.predictor).front_components = components
    assessment.files = export.export_fields(domain.names, axes, fields) | export_fronts(
        domain, fronts
    )
    if domain.region:
        assessment.files["field.vtk"] = export_region(domain, functions)

    def draw_figures() -> Figures:
        mesh_solution, difference = method.mesh_solution, None
        points = (
            mesh_solution.samples.centres if mesh_solution else method.sample_collocation_points()
        )
        if isinstance(reference, ObstacleReference):
            errors = abs(solution.evaluate(reference.points) - reference.values)
            difference = reference.points, errors
        front = np.vstack([np.empty((0, len(domain))), *components])
        return draw_obstacle_figures(domain, axes, fields, front, points, difference)

    assessment.figures = draw_figures
    return assessment
