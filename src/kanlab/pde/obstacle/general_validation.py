"""Checks that a general obstacle problem has finite data and a single solution."""

from collections.abc import Callable, Sequence

import numpy as np

from kanlab.errors import UserError
from kanlab.expressions.derivatives import list_derivatives
from kanlab.expressions.graph import ONE, Expr
from kanlab.geometry.domain import Boundary, Face
from kanlab.pde.family import insert_members, list_members
from kanlab.pde.general.equations import GeneralEquations
from kanlab.pde.general.trial_solution import TrialFormulas
from kanlab.pde.obstacle.equations import to_stationary
from kanlab.pde.obstacle.general.classification import check_outflow_faces
from kanlab.pde.obstacle.validation import StationaryChecks, require_feasibility
from kanlab.pde.parsing import require_everywhere, require_matching_faces
from kanlab.pde.points import sample_face
from kanlab.pde.problem import PdeProblem


def _check_jumps(
    data: GeneralEquations,
    freeze: Callable[[Expr], Expr],
    differentiated: Sequence[tuple[Expr, str]],
) -> None:
    for formula, name in differentiated:
        if name != "t" and data.has_jump(freeze(formula)):
            raise UserError(
                f"problem.equation: diff by {name} of a formula that jumps. For a layered material "
                "use problem.coefficient, which may jump; otherwise smooth the jump."
            )
    entries = [entry / data.weak_form_scale for row in data.diffusion for entry in row]
    if data.conductivity is ONE and any(map(data.has_jump, entries)):
        raise UserError(
            "problem.equation: the second-order coefficients jump by different factors, so the "
            "solution is not defined there. Smooth the jump."
        )


def _require_uniqueness(problem: PdeProblem, data: GeneralEquations) -> None:
    members = list_members(data.domain)[:3]
    for stationary in (to_stationary(data.fix_parameters(member)) for member in members):
        if stationary:
            StationaryChecks(problem, stationary).require_uniqueness(
                stationary.domain.sample_fixed_points(4096)
            )
    depends_on_u = () in list_derivatives([data.equation, *data.flux.values()])
    if not (data.domain.has_time or data.boundary or data.obstacles or depends_on_u):
        raise UserError(
            "no face has a value, so there is no single solution. "
            "Give one face a value in problem.boundary."
        )


def check_general_problem(
    problem: PdeProblem, data: GeneralEquations, differentiated: Sequence[tuple[Expr, str]]
) -> None:
    """`differentiated` lists the arguments of `diff`."""
    domain = data.domain
    interior = insert_members(domain, domain.sample_fixed_points(2**14))

    def sample_boundary_points(face: Boundary) -> np.ndarray:
        points, normals = sample_face(domain, face)
        if domain.region:  # A formula need not be defined outside.
            points[:, : len(domain.space)] -= 1e-12 * domain.space.size * normals
        return insert_members(domain, points)

    for key in problem.formulas:
        problem.require_finite(key, interior)
    problem.require_finite_formula(data.freeze(data.equation), interior, "problem.equation")
    fluxes = {face: data.freeze(flux) for face, flux in data.flux.items()}
    problem.require_finite_faces(data.boundary, fluxes, sample_boundary_points)
    require_matching_faces(domain.space, data.periodic_axes)
    check_outflow_faces(data)
    _check_jumps(data, problem.freeze, differentiated)
    face_points = {face: sample_boundary_points(face) for face in data.boundary}
    if domain.has_time:
        face_points[Face(len(domain.space), 0)] = starts = interior.copy()
        starts[:, len(domain.space)] = domain.low[len(domain.space)]
    require_feasibility(problem, data, interior, face_points)
    _require_uniqueness(problem, data)
    lift = TrialFormulas(data.rescaled).lift
    require_everywhere(
        domain,
        np.isfinite(data.rescaled.evaluate(lift)),
        data.points,
        "problem.initial has a branch that is not finite past its kink,",
        "The kink is smoothed, so both branches must be finite on both sides. Use max(..., 0).",
    )
