"""The type of an equation, and the faces that take a condition."""

from dataclasses import replace

import numpy as np

from kanlab.errors import UserError
from kanlab.expressions.derivatives import get_derivative, list_derivatives
from kanlab.expressions.graph import Expr, compile_program, find_switching_functions
from kanlab.geometry.domain import Boundary
from kanlab.pde.general.equations import GeneralEquations
from kanlab.pde.parsing import require_everywhere
from kanlab.pde.points import sample_face

_ROUNDING = 1e-9  # Relative to a coefficient's size.
_MIN_OUTFLOW_PECLET = 10  # Above it, a condition would change u only in a thin layer.


def _evaluate_diffusion(data: GeneralEquations, points: np.ndarray) -> np.ndarray:
    entries = tuple(entry for row in data.diffusion for entry in row)
    values = compile_program(entries, data.domain.names)(points)
    return values.reshape(len(points), -1, len(data.diffusion))


def _check_derivatives(data: GeneralEquations, subject: str) -> None:
    domain, occurring = data.domain, list_derivatives([data.equation])
    for names in occurring:
        term = f"diff(u, {', '.join(names)})"
        if not {*names} <= {*domain.space.names, "t"}:
            raise UserError(f"{subject}: {term} is by a parameter. Move that to problem.domain.")
        if len(names) > 2 or (len(names) == 2 and "t" in names):
            raise UserError(
                f"{subject} is not elliptic or parabolic, since it has {term}. It may have "
                "diff(u, t), and first and second derivatives in space."
            )
    principal = [get_derivative(*n).name for n in occurring if len(n) == 2 or n == ("t",)]
    nonlinear = [
        *map(data.equation.derivative, principal),
        *find_switching_functions([data.equation]),
    ]
    if any(formula.variables & {*principal} for formula in nonlinear):
        raise UserError(f"{subject} must be linear in the second derivatives and in diff(u, t).")
    if not any(len(names) == 2 for names in occurring):
        raise UserError(
            f"{subject} is not elliptic or parabolic, since it has no second derivative of u. "
            "Add diffusion, as in -diff(u, x, x)."
        )
    if domain.has_time and ("t",) not in occurring:
        raise UserError(
            f"{subject} has no diff(u, t), so problem.initial cannot act. For a stationary problem "
            "at each time, drop it, and move the time to problem.parameters under another name."
        )


def classify_equation(data: GeneralEquations, subject: str) -> GeneralEquations:
    """Reject all but elliptic and forward parabolic equations. Without obstacles, fix the sign."""
    _check_derivatives(data, subject)
    domain, points = data.domain, data.points
    diffusion = _evaluate_diffusion(data, points) / np.outer(domain.space.size, domain.space.size)
    capacity = data.evaluate(data.freeze(data.operator.capacity))
    is_finite = np.isfinite(diffusion).all((1, 2)) & np.isfinite(capacity)
    require_everywhere(domain, is_finite, points, f"{subject} is not finite", "Change the domain.")
    eigenvalues = np.linalg.eigvalsh(diffusion)
    rounding = _ROUNDING * abs(eigenvalues).max(1)
    is_positive, is_negative = eigenvalues[:, -1] > rounding, eigenvalues[:, 0] < -rounding
    if data.divergence_form:
        remedy = "It must be above 0 inside the domain."
        require_everywhere(domain, is_positive, points, f"{subject} is not positive", remedy)
    cause = f"{subject} is not elliptic or parabolic: its second-order coefficients"
    remedy = "Check their signs, and that no correlation exceeds 1."
    require_everywhere(
        domain, ~(is_positive & is_negative), points, f"{cause} are indefinite", remedy
    )
    sign = -1 if is_negative.sum() > is_positive.sum() else 1
    is_valid = is_positive if sign == 1 else is_negative
    require_everywhere(domain, is_valid, points, f"{cause} vanish or change sign", remedy)
    if domain.has_time:
        message = (
            f"{subject} runs backward in time: diff(u, t) lacks the sign opposite to the "
            "second derivatives"
        )
        remedy = (
            "If the data are given at the end, let t be the time that remains, which negates "
            "diff(u, t)."
        )
        require_everywhere(domain, sign * capacity > 0, points, message, remedy)
    if sign == -1 and data.obstacles:
        raise UserError(
            f"{subject} has the opposite sign: it must be non-negative on problem.lower and "
            "non-positive on problem.upper, as -diff(u, x, x) is. Multiply it by -1."
        )
    return data if sign == 1 else replace(data, equation=-data.equation)


def _measure_normal_transport(data: GeneralEquations, face: Boundary) -> np.ndarray:
    """Along the outward normal at the face's points: diffusion, its slope, and the velocity."""
    domain, (points, normals) = data.domain, sample_face(data.domain, face)
    length, dimension = abs(normals) @ domain.space.size, len(domain.space)
    inner_points = points.copy()
    inner_points[:, :dimension] -= 1e-7 * length[:, None] * normals
    outer, inner = (
        np.vecdot(normals, np.matvec(_evaluate_diffusion(data, p), normals))
        for p in (points, inner_points)
    )
    drift: tuple[Expr, ...] = tuple(map(data.freeze, data.operator.drift))
    velocity = np.vecdot(compile_program(drift, domain.names)(points), normals)
    rates = np.array([outer / length**2, (inner - outer) / 1e-7 / length**2, velocity / length])
    return rates / np.median(data.evaluate(data.spatial_rate))


@np.errstate(all="ignore")
def find_unattainable_faces(data: GeneralEquations) -> list[Boundary]:
    """The faces with a condition on which no solution can depend, by Fichera's criterion."""
    faces = []
    for face in [*data.boundary, *data.flux]:
        diffusion, slope, velocity = _measure_normal_transport(data, face)
        if ((diffusion < 1e-12) & (velocity >= slope - 1e-5)).all():
            faces.append(face)
    return faces


@np.errstate(all="ignore")
def check_outflow_faces(data: GeneralEquations) -> None:
    for face in data.outflow:
        diffusion, _, velocity = _measure_normal_transport(data, face)
        name = data.domain.get_face_name(face)
        require_everywhere(
            data.domain,
            ~(velocity < _MIN_OUTFLOW_PECLET * diffusion - _ROUNDING),
            sample_face(data.domain, face)[0],
            f"problem.outflow: {name} needs a condition, since diffusion or drift enters there",
            "Give it a value or a flux.",
        )
