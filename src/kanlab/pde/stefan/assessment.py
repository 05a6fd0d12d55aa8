"""The metrics, verdict and output files of a Stefan problem's solution."""

from functools import partial
from itertools import chain
from typing import cast

import numpy as np

from kanlab.core.problem import Assessment, Criteria, Figures
from kanlab.core.solution import Solution
from kanlab.expressions.graph import Expr
from kanlab.geometry.domain import create_grid
from kanlab.geometry.graph_interface import map_below_graph
from kanlab.pde import verdict
from kanlab.pde.family import Member, assess_members
from kanlab.pde.reference import get_reference
from kanlab.pde.stefan.equations import StefanEquations
from kanlab.pde.stefan.method import StefanMethod, StefanStage
from kanlab.pde.stefan.predictor import StefanPredictor
from kanlab.pde.stefan.reference import StefanReference, solve_stefan_reference
from kanlab.storage import export
lazy from kanlab.pde.stefan.figures import draw_family, draw_stefan_figures

_OUTPUT_CELLS = {1: [512, 256], 2: [72, 40, 40]}


def _check_phase(data: StefanEquations, reference: StefanReference) -> list[str]:
    """A note if the phase's temperature crosses the melting point."""
    excess = (reference.values - data.melting_point.value) * (-1 if data.is_freezing else 1)
    if excess.min() > -1e-2 * data.scaling.height:
        return []
    state = "solid is superheated" if data.is_freezing else "liquid is supercooled"
    location = data.domain.coordinates.describe_point(reference.points[excess.argmin()])
    return [f"The {state} at {location}. With one phase, no second front forms there."]


def _assess_member(
    data: StefanEquations,
    exact: Expr | None,
    exact_front: Expr | None,
    method: StefanMethod,
    predictor: StefanPredictor,
    criteria: Criteria,
) -> Assessment:
    domain, evaluate = data.domain, data.domain.coordinates.evaluate
    evaluate_front, solution = predictor.evaluate_front, Solution(predictor, domain.names, 0)
    axes = domain.create_axes(_OUTPUT_CELLS[data.space_dimension])
    nodes, assessment = create_grid(axes), Assessment({})
    wall_nodes, metrics = nodes[0].reshape(-1, len(domain)), assessment.metrics
    front = evaluate_front(wall_nodes[:, 1:])
    if exact is not None:
        # Midpoints of a uniform grid in x / s, so that a thin phase is resolved like a thick one.
        points = create_grid([(axis[1:] + axis[:-1]) / 2 for axis in axes]).reshape(-1, len(domain))
        positions = evaluate(exact_front, points) if exact_front else evaluate_front(points[:, 1:])
        thickness = (positions - domain.low[0]).clip(0, domain.size[0])
        points = map_below_graph(domain, points, thickness)
        pair = solution.evaluate(points), evaluate(exact, points)
        weights = thickness / domain.size[0]
        metrics |= verdict.compute_exact_metrics(*pair, data.scaling.height, weights)
    if exact_front is not None:
        metrics["front_error"] = float(np.abs(front - evaluate(exact_front, wall_nodes)).max())
    solve = partial(solve_stefan_reference, data, criteria.tolerance / 100)
    reference = get_reference(StefanReference, solve, criteria)
    validator = verdict.Validator(domain, criteria, reference, assessment)
    max_position = (reference.front if isinstance(reference, StefanReference) else front).max()
    if max_position > domain.high[0] + 1e-3 * domain.size[0]:
        validator.reject(
            f"The front leaves the domain, for {domain.names[0]} = {max_position:.4g}. "
            f"Widen problem.domain.{domain.names[0]} or shorten problem.domain.t."
        )
    validator.check_field(solution.evaluate)
    distance, location = np.nan, domain.low
    if isinstance(reference, StefanReference):
        distances = np.abs(evaluate_front(reference.points[:, 1:]) - reference.front)
        index, distance = distances.argmax(), float(distances.max())
        location = np.append(reference.front[index], reference.points[index, 1:])
        assessment.notes += _check_phase(data, reference)
    validator.check_front(distance, location, "exact_front")
    final_front = front.reshape(nodes.shape[1:-1])[..., -1]
    if data.space_dimension == 2:
        final_front = np.trapezoid(final_front, axes[1]) / domain.size[1]
    metrics["final_front"] = float(final_front)
    field = solution.evaluate(nodes.reshape(-1, len(domain))).reshape(nodes.shape[:-1])
    rows = np.column_stack([front, wall_nodes[:, 1:]]).tolist()
    assessment.files = export.export_fields(domain.names, axes, {"u": field})
    assessment.files["front.csv"] = export.format_csv(domain.names, rows)

    def draw_figures() -> Figures:
        (stage,) = method.create_stages()
        points = method.scaling.unscale_points(cast(StefanStage, stage).sample_interior_points())
        return draw_stefan_figures(
            domain, solution.evaluate, evaluate_front, exact, exact_front, points[:, : len(domain)]
        )

    assessment.figures = draw_figures
    return assessment


def assess_stefan_solution(
    data: StefanEquations,
    exact: Expr | None,
    exact_front: Expr | None,
    method: StefanMethod,
    criteria: Criteria,
) -> Assessment:
    predictor = method.get_predictor()

    def assess(member: Member, own_criteria: Criteria) -> Assessment:
        field, front = (formula and formula.substitute(member) for formula in (exact, exact_front))
        fixed_predictor = predictor.fix_parameters(member)
        return _assess_member(
            data.fix_parameters(member), field, front, method, fixed_predictor, own_criteria
        )

    assessment = assess_members(data.domain, criteria, assess)
    if data.domain.parameter_axes:
        draw_centre = assessment.figures
        assessment.figures = lambda: chain(draw_centre(), draw_family(predictor))
    return assessment
